"""A model of what launches cost on Strix Halo. README.md has its map, and docs/predictions.md its method."""
