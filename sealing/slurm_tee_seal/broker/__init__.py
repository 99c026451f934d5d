"""The key broker that a data owner runs."""
