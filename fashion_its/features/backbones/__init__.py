"""Frozen pretrained networks in JAX, and the loop that feeds them on every local device."""
