"""The IL front end: the walker over one method, and the lowering of each opcode."""
