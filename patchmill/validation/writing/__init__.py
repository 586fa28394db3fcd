"""Write results in the formats of their inputs, a few planes at a time."""
