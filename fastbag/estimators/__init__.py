"""scikit-learn's contract on top of the model. Other packages use `seams.py`."""
