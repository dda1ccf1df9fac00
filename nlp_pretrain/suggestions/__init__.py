"""Active learning and the search for wrong labels, from a finished pipeline run.

pool        a sample of the raw texts that have no label
categories  for a classifier: the texts to label, and the wrong labels
tokens      the same for entities and spans, and the texts to label for tags and trees
"""
