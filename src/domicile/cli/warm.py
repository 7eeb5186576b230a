"""`domicile warm`: runs a program, then optimises its hot methods, so that later runs start at full speed."""

from domicile.cli.arguments import ArgumentReader
from domicile.cli.launch import launch_program


def main(command_line: ArgumentReader) -> int:
    return launch_program("warm", command_line, warm=True)
