"""Exact methods for k-means."""
