"""Read, align, resample and normalise medical images. `volumes` and `lidc` share this."""
