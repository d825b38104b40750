"""Sweeps, reports, pages and benchmarks."""
