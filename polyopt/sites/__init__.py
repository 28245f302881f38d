"""The objectives whose centres are chosen among candidates."""
