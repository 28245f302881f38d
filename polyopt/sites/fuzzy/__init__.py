"""Discrete fuzzy k-means."""
