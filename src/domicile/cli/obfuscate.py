"""`domicile obfuscate`: renames an assembly's private types and members."""

import json
import os
from pathlib import Path

from domicile.cli.arguments import ArgumentReader, UsageError
from domicile.cli.console import escape_control_characters
from domicile.cli.outputs import write_outputs
from domicile.cli.parser import Parser
from domicile.ilasm import obfuscate
from domicile.metadata import AssemblyFile


def main(command_line: ArgumentReader) -> int:
    parser = Parser("obfuscate")
    parser.add_argument("assembly", metavar="LIB.dll")
    parser.add_argument("-o", "--output", metavar="OUT.dll", type=Path, required=True)
    parser.add_argument(
        "--map", metavar="FILE", type=Path, help="where the old and new names go; OUT.map.json by default"
    )
    arguments = parser.parse_args(command_line.read_remaining())
    map_path = arguments.map or Path(os.path.splitext(arguments.output)[0] + ".map.json")
    if os.path.realpath(map_path) == os.path.realpath(arguments.output):
        raise UsageError(f"--map and -o cannot be the same file, but both resolve to {os.path.realpath(map_path)}")
    image, renamings = obfuscate(AssemblyFile.open(arguments.assembly))
    entries = [json.dumps(renaming._asdict() | {"token": f"{renaming.token:#010x}"}) for renaming in renamings]
    listing = "[\n" + ",\n".join(entries) + "\n]\n"
    write_outputs({arguments.output: image, map_path: listing.encode()}, arguments.assembly)
    print(f"Renamed {len(renamings)} names; the map is {escape_control_characters(str(map_path))}")
    return 0
