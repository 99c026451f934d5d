"""Sealed jobs. docs/sealed.md is the manual, and docs/threat-model.md gives the reasons."""
