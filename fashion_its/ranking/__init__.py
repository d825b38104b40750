"""Scoring sets against posts in tiles, and the two evaluation protocols."""
