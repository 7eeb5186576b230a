"""Calls between managed and unmanaged code."""
