"""The largest cost over candidates: k-center."""
