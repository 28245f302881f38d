"""k-means under rules beyond sizes: its searches, and the set-partitioning bound with clusters that follow the rules."""
