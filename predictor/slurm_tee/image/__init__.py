"""Builds the guest image: the distribution's kernel, and an initramfs around the agent."""
