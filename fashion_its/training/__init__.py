"""The training step, the loop around it, and the workdir that they fill."""
