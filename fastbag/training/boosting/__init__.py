"""Bagged boosting: each member is a boosted sequence of trees, fitted on its own bag.

`learner.py` prepares the data and spreads the members over threads or workers. `member.py` fits one
of them, starting from the linear term of `ridge.py`. docs/boosting.md describes the method.
"""
