"""Experiments that are built from sweeps: over many tables, or over training sets.

- A *table* is one dataset with its target.
- A *family* is one kind of ensemble, such as bagging or extra trees, for either task.
- A *setting* is, as in a sweep, a combination of all the parameters except the number of trees.
"""
