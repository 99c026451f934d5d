"""Measures a native run: its memory, its syscalls, and the pages that an EPC would have to load."""
