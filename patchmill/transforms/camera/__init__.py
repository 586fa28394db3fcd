"""The stages of a camera, on linear light.

They take images `(b, c, y, x)` or bursts `(b, c, frames, y, x)`, or any order that a batch's `axes`
name, and sample their parameters once for each burst.
"""
