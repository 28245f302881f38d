"""Single linkage."""
