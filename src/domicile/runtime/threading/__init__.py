"""Threads, safepoints and synchronisation primitives."""
