"""`domicile stubs`: writes `.pyi` files for an assembly's types."""

from pathlib import Path

from domicile.bridge.pyi_writer import generate_stub_files
from domicile.cli.arguments import ArgumentReader
from domicile.cli.outputs import write_outputs
from domicile.cli.parser import Parser
from domicile.errors import Error
from domicile.host.domain import Domain


def main(command_line: ArgumentReader) -> int:
    parser = Parser("stubs")
    parser.add_argument("assembly", metavar="LIB.dll", type=Path)
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", type=Path, required=True, help="gets a package for each namespace"
    )
    arguments = parser.parse_args(command_line.read_remaining())
    with Domain() as domain:
        name = domain.load(arguments.assembly).name.lower()
        files = generate_stub_files(domain._bridge, name)
    if not files:
        raise Error(f"{arguments.assembly} has no public type in any namespace")
    write_outputs({arguments.output / path: text.encode() for path, text in files.items()}, str(arguments.assembly))
    return 0
