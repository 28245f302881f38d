"""Choosing k by the elbow of Cohen-Addad, Kanade and Mallmann-Trenn, "Clustering Redemption"."""
