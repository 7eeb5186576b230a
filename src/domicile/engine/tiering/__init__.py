"""Optimisation of hot methods in worker processes."""
