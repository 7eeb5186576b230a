"""The disassembler. Its output has no tokens, addresses or build ids, so equal modules produce equal text."""
