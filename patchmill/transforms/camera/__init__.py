"""The stages of a camera, on linear light.

They take images `(b, c, y, x)` or bursts `(b, c, frames, y, x)`, and draw once for each burst.
"""
