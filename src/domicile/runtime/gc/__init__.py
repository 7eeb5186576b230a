"""The garbage collector and the managed heap."""
