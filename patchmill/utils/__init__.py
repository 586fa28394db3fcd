"""Small leaf modules that the other subpackages share."""
