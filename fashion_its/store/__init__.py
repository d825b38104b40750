"""Posts as device arrays, their splits, and the sampler."""
