"""The compiler: lowers IL and native Python to one typed IR, runs its own passes, and generates code with LLVM.

`pipeline.py` compiles a symbol to IR, and `backend.py` compiles LLVM text to an object file. The front ends are `il/`,
`python/` and `interop/`. They share the other modules here: the emitter, value access, objects and calls.
"""
