"""Prepared posts on disk: the TFDS dataset, the arrays beside it, and the cache of both."""
