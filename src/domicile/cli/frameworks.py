"""`domicile frameworks`: lists the installed frameworks and marks the preferred one, or installs the tested release."""

from domicile.cli.arguments import ArgumentReader
from domicile.cli.parser import Parser
from domicile.shim import fetch
from domicile.shim.frameworks import CORE_FRAMEWORK, find_installed_frameworks, find_matching_frameworks
from domicile.shim.versions import FrameworkReference


def main(command_line: ArgumentReader) -> int:
    parser = Parser("frameworks")
    parser.add_argument("action", nargs="?", choices=["install"], help=f"fetch {fetch.RUNTIME}, the tested release")
    if parser.parse_args(command_line.read_remaining()).action == "install":
        fetch.fetch_package(fetch.RUNTIME)
    preferred = next(find_matching_frameworks([FrameworkReference(CORE_FRAMEWORK)], []), None)
    for framework in find_installed_frameworks():
        print(f"{'*' if framework == preferred else ' '} {framework.name} {framework.version}  {framework.directory}")
    if preferred is None:
        print(f"No .NET 10 is installed. The first run, or `domicile frameworks install`, fetches {fetch.RUNTIME}.")
    return 0
