"""Assembly files: PE, tables, heaps, signatures and method bodies (ECMA-335 Partition II).

`AssemblyFile.open(path)` is the entry point. `pdb` reads debug information, and `writer` writes assemblies.
"""

from domicile.metadata.assembly import AssemblyFile, AssemblyName

__all__ = ["AssemblyFile", "AssemblyName"]
