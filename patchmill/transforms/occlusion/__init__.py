"""Transforms that hide, damage or exchange parts of samples."""
