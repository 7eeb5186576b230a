"""Domicile's IR passes, which run on optimised code before LLVM's passes."""
