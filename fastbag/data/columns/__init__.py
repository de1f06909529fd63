"""What a column is, and the numbers that its cells stand for. `reader.py` is the way in."""
