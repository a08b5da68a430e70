"""Vision towers, which turn an image into the vectors that stand in for its tokens."""
