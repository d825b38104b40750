"""The fused scan in Pallas, for GPUs and TPUs."""
