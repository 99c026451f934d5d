"""A private, real Slurm cluster with this checkout installed."""
