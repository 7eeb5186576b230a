"""Reachability analysis: the code that a binary can execute, and the query results that this code can need."""
