"""A frozen encoder as the teacher of a classifier: a linear head on its vectors of whole texts."""
