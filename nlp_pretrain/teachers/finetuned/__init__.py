"""A transformer that is fine-tuned on labelled Docs, with a head for each layer, and then annotates others."""
