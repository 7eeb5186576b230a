"""`System.GC`, handles, finalizers, and memory outside the heap."""
