import sys

from slurm_tee_seal.cli import main

sys.exit(main())
