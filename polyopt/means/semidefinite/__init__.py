"""The semidefinite bound on k-means, for many dimensions."""
