"""Converts Python values to .NET. `dispatch.py` is the entry point; each other module handles one family of values."""
