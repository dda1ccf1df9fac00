"""The kinds of cache entry that stages and teachers build. `nlp-pretrain cache` needs them without importing spaCy."""

# A teacher's targets for a tok2vec, and a language model's replies.
TARGETS_KIND = "teacher"
ANSWERS_KIND = "answers"
STAGE_KINDS = ("annotations", "stage", "unfinished", TARGETS_KIND, ANSWERS_KIND)
