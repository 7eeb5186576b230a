"""Builds a .NET library as a Python wheel."""
