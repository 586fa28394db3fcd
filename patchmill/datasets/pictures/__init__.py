"""Folders of pictures and stacks, which are read where they lie and never written to."""
