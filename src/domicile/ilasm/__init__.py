"""An IL assembler and disassembler, for the syntax of ECMA-335 Partition II and of Microsoft's and Mono's tools."""

from pathlib import PurePath

from domicile.ilasm.assembler.emitter import Assembled, Emitter
from domicile.ilasm.assembler.manifest import parse_module
from domicile.ilasm.disassembler.manifest import Disassembly, disassemble
from domicile.ilasm.obfuscator.rewriter import Obfuscated, Renaming, obfuscate
from domicile.ilasm.source import Source, SourceError

__all__ = [
    "Assembled",
    "Disassembly",
    "Obfuscated",
    "Renaming",
    "SourceError",
    "assemble",
    "assemble_file",
    "disassemble",
    "obfuscate",
]


def assemble(text: str, path: str = "module.il") -> bytes:
    """Assemble the IL `text` and return the image. Errors name `path`; includes and resources are relative to it."""
    return _assemble_source(Source(text, path), None, debug=False).image


def assemble_file(path: str, output_name: str | None = None, *, debug: bool = False) -> Assembled:
    """Assemble the IL file `path` in memory, with a PDB if `debug` is set.

    `output_name` is the image's file name, from which the PDB's name is derived.
    """
    return _assemble_source(Source.read_file(path), output_name, debug=debug)


def _assemble_source(source: Source, output_name: str | None, *, debug: bool) -> Assembled:
    return Emitter(
        parse_module(source, debug=debug), output_name or PurePath(source.path).stem + ".dll", debug=debug
    ).emit_assembly()
