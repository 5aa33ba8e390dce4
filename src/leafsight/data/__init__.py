"""Datasets: reading, splitting, caching and augmenting."""
