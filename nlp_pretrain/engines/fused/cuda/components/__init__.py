"""Training pipeline components on a GPU: an op for each component spec, and the engine that runs them.

engine       an encoder and its components
check        comparing that with the CPU's engine before a run
base         what the engine asks of an op
softmax      a softmax on each token
transitions  the parser and the entity recognizer
spans        the span categorizer
"""
