"""Collections whose objects are indexed, and loaders that sample by object."""
