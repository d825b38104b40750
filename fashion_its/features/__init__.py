"""Photos and words to arrays."""
