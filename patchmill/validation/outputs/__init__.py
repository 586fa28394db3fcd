"""From slabs of a network's channels to masks, objects, points and images."""
