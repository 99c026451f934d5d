"""Predicts a job's slowdown under each protection, and learns from the site's runs.

Predicting is plain Python. NumPy and scikit-learn, which take most of a second to load, are
imported by `regressors`, `fitting`, `evaluation` and `plot` alone.
"""
