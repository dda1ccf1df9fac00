"""Running a trained pipeline.

pipeline    its components, each on the fused engine or else through spaCy
language    the `Language` that `nlp_pretrain.load` returns
annotator   annotating the Docs of a run
tokenising  Docs from texts of any length
"""
