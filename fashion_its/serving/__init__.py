"""Using a trained workdir: recommending and evaluating."""
