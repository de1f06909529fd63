"""Table files: where the table lies in them, and its cells. `source.py` is the way in."""
