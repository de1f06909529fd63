"""scikit-learn's contract on top of the engine: parameters, validation, columns and attributes."""
