"""`domicile asm`: assembles IL text to an assembly."""

import os
from pathlib import Path

from domicile.cli.arguments import ArgumentReader
from domicile.cli.console import print_diagnostic
from domicile.cli.outputs import write_outputs
from domicile.cli.parser import Parser
from domicile.ilasm import assemble_file
from domicile.metadata import AssemblyFile
from domicile.shim.sdk import format_runtime_config


def main(command_line: ArgumentReader) -> int:
    parser = Parser("asm")
    parser.add_argument("source", metavar="LIB.il")
    parser.add_argument("-o", "--output", metavar="LIB.dll", type=Path, help="by default beside the source")
    parser.add_argument("--debug", action="store_true", help="write a portable PDB beside the assembly")
    arguments = parser.parse_args(command_line.read_remaining())
    output = arguments.output or Path(os.path.splitext(arguments.source)[0] + ".dll")
    stem = os.path.splitext(output)[0]
    assembled = assemble_file(arguments.source, output.name, debug=arguments.debug)
    outputs = {output: assembled.image}
    if assembled.pdb:
        outputs[Path(f"{stem}.pdb")] = assembled.pdb
    is_program = output.suffix in (".dll", ".exe") and AssemblyFile(assembled.image, stem).pe.entry_point
    if is_program and not os.path.lexists(config := Path(f"{stem}.runtimeconfig.json")):  # `dotnet` requires it.
        outputs[config] = format_runtime_config({})
    write_outputs(outputs, arguments.source)
    for warning in assembled.warnings:
        print_diagnostic("warning", warning)
    return 0
