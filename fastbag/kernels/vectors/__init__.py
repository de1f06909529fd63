"""Eight numbers at a time: the vector type, and the selecting and sorting built on it."""
