"""Loaders for scans with instance masks and a table of objects, read from a store."""
