"""Transforms that make what a network is trained against."""
