"""The kinds of cache entry that stages and teachers build. `nlp-pretrain cache` needs them without importing spaCy."""

# A teacher's targets for a tok2vec, a language model's replies, and another model's result for each text.
TARGETS_KIND = "teacher"
ANSWERS_KIND = "answers"
TEXT_RESULTS_KIND = "results"
STAGE_KINDS = ("annotations", "stage", "unfinished", TARGETS_KIND, ANSWERS_KIND, TEXT_RESULTS_KIND)
