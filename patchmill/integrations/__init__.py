"""Adapters to training frameworks. Each needs its extra."""
