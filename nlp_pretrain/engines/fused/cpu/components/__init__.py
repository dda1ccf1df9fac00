"""Training pipeline components on the CPU: an op for each component spec, and the engine that runs them.

engine       an encoder and its components, on all threads
base         what the engine asks of an op
softmax      a softmax on each token
transitions  the network that scores a state's transitions
arc_eager    the parser's states and its dynamic oracle
biluo        the entity recognizer's
spans        the span categorizer
"""
