"""Random numbers, and the bags that are drawn with them."""
