"""Compilation, the clock, progress, workers and checks of input. Nothing here knows of clustering."""
