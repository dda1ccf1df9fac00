"""A transformer's hidden states, as the targets of a tok2vec."""
