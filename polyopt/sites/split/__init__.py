"""Sums over candidates where a point may be shared among sites."""
