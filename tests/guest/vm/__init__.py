"""Boots a Debian guest with a model of Intel PT, and runs commands in it."""
