"""What a run stores, and the model that is built from it. Training and serving stand on it."""
