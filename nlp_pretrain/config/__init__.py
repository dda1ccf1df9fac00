"""Loading, upgrading and validating configs, and the hand-off to `spacy train`."""
