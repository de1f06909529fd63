"""What a node predicts and what a cut gains. `interface.py` alone chooses between criteria."""
