"""Rivals of the item-to-set metrics. Each file also works as a plug-in, to copy and change."""
