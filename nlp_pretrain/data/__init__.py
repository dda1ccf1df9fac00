"""From files to batches: readers, the tokenizer, the token cache, order and masking."""
