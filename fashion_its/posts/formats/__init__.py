"""One reader for each way in which posts are stored."""
