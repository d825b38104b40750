"""Sweeps, the plug-in checker, and measuring or estimating a step."""
