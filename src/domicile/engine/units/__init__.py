"""Provides the unit of any symbol, from the cache or by building it, and computes its cache key."""
