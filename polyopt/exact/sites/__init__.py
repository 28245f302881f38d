"""Exact methods for centres that are chosen among candidates."""
