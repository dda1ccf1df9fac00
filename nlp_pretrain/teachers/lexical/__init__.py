"""Classifying texts by their words, with NumPy alone. On a few hundred labels that beats a network trained on them.

features    vectors for whole texts
ridge       kernel ridge regression, with each text left out in turn
classifier  the two together, for a run that has no teacher
"""
