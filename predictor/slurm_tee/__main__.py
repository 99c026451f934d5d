"""`python -m slurm_tee`: stee, from a checkout."""

import sys

from slurm_tee import cli

sys.exit(cli.main())
