"""From texts to tokens, in chunks that workers can share."""
