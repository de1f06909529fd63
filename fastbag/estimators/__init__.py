"""The estimators: scikit-learn's interface on top of `training` and `model`.

They add no public methods for fastbag's own use. Sweeps and commands call the module-level
functions of `base.py`, `fitting.py` and `auto.py`.
"""
