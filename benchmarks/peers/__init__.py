"""The same jobs in PyTorch, started from our weights."""
