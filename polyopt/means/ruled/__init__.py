"""k-means under rules beyond sizes: its searches, and set partitioning with clusters that follow the rules."""
