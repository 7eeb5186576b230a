"""Heuristics that affect only performance: the initial tier, inlining and guarded devirtualisation."""
