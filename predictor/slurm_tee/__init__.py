"""The stee command, slowdown predictor and service of slurm-tee."""

__version__ = "0.1.0"
