"""`domicile dasm`: disassembles an assembly to IL text."""

import os
import sys
from functools import partial
from pathlib import Path

from domicile.cli.arguments import ArgumentReader
from domicile.cli.outputs import write_outputs
from domicile.cli.parser import Parser
from domicile.ilasm import disassemble
from domicile.ilasm.highlighting import highlight_il
from domicile.metadata import AssemblyFile
from domicile.shim.platforms import require_supported_platform
lazy from domicile.cli.verify import load_module
lazy from domicile.engine.debugging.disassembly import disassemble_method


def main(command_line: ArgumentReader) -> int:
    parser = Parser("dasm")
    parser.add_argument("assembly", metavar="LIB.dll")
    parser.add_argument("-o", "--output", metavar="LIB.il", type=Path, help="also writes embedded resources beside it")
    parser.add_argument(
        "--method", metavar="PATTERN", help="only these methods: Name or Type::Name, with * for any text"
    )
    parser.add_argument("--no-source", action="store_true", help="take no source lines or names of locals from the PDB")
    parser.add_argument("--native", action="store_true", help="add each method's optimised machine code as comments")
    arguments = parser.parse_args(command_line.read_remaining())
    file = AssemblyFile.open(arguments.assembly)
    remarks = None
    if arguments.native:  # Only `--native` needs a framework and the compiler.
        require_supported_platform()
        remarks = partial(disassemble_method, load_module(arguments.assembly, []))
    text, resources = disassemble(file, method=arguments.method, source=not arguments.no_source, remarks=remarks)
    if output := arguments.output:
        outputs = {output: text.encode()}
        if output.is_file() or not output.exists():
            outputs |= {output.parent / path: content for path, content in resources.items()}
        write_outputs(outputs, arguments.assembly)
        return 0
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        text = highlight_il(text)
    sys.stdout.buffer.write(text.encode())
    return 0
