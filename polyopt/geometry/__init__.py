"""Partition polytopes, after Borgwardt and Happach, "Good Clusterings Have Large Volume"."""
