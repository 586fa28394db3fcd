"""Carry out plans on the CPU: choose a route, read a window, and call a kernel."""
