"""The control flow graph and the typed IL walker, which the compiler and the verifier share."""
