"""Turn columns into ranks."""
