"""The set-partitioning bound on k-means, for few dimensions."""
