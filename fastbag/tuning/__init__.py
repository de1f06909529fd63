"""Choose a forest's settings by a race on few trees. `tuner.py` is the way in."""
