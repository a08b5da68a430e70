"""From the images in a request to resized pixels, and their place in its prompt."""
