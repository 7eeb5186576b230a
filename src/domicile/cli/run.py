"""`domicile run`: the equivalent of `dotnet App.dll`."""

from domicile.cli.arguments import ArgumentReader
from domicile.cli.launch import launch_program


def main(command_line: ArgumentReader) -> int:
    return launch_program("run", command_line, warm=False)
