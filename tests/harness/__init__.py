"""What tests use to drive the lab."""

from harness.jobs import Job, write_script
from harness.lab import Lab
from labkit.sandbox import wait_for

__all__ = ["Job", "Lab", "wait_for", "write_script"]
