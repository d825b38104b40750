"""HTML pages, plots and CSV."""
