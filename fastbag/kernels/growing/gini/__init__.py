"""A grower for Gini impurity that reads 16-bit ranks row by row. The entry point is `grow.py`.

It grows the same trees as the general grower. It is faster because it counts classes in place of
summing floats, and because one vector load reads 16 features of a row. docs/growers.md explains it.
"""
