"""Photos to features. A network is imported only when it has a photo to look at."""
