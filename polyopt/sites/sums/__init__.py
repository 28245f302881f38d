"""Sums of costs over candidates: k-median, discrete k-means and facility location."""
