"""Differential fuzzing: `generator` creates programs, `oracle` compares their output, and `shrinker` minimizes
failures.
"""
