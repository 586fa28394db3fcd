"""Transforms that change the values of images, and leave labels and targets alone."""
