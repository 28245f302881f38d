"""Objectives and rules as objects, their compiled shapes, distances, and the evaluation of a clustering."""
