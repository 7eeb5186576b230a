"""Writes the reachable units as an object file, and a library's exports as a C header."""
