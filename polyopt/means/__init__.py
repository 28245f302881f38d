"""k-means, whose centres may lie anywhere."""
