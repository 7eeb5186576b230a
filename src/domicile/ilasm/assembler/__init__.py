"""The assembler: the parsers build a module model, and the emitter resolves its names and writes the image."""
