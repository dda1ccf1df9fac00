"""Writing labels, and a model's answers.

files        the output's form, and writing it in batches
tables       CSV, TSV and Parquet
predictions  a Doc's annotations as a record's keys
answered     the input's records with those keys
doubted      labelled texts with the answer that is more likely
"""
