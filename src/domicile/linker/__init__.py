"""The linker, which turns units into executable code: ELF objects, relocation, images, regions and the unit cache."""
