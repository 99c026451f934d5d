"""Where the installation keeps things. The launcher from `make install` sets its own."""

CONF_DIR = "/etc/slurm-tee"
RUN_DIR = "/run/slurm-tee"
STATE_DIR = "/var/lib/slurm-tee"
LIB_DIR = "/usr/lib/slurm-tee"
LIBEXEC_DIR = "/usr/libexec/slurm-tee"
DATA_DIR = "/usr/share/slurm-tee"
SLURM_PREFIX = "/usr"
