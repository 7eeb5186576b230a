"""Serialisation of rows, signatures and method bodies into metadata, PE files and portable PDBs."""
