"""`domicile missing`: lists the VM calls that a program can reach and Domicile does not implement."""

from domicile.aot import diagnostics
from domicile.aot.analysis import Analysis
from domicile.aot.options import BuildOptions, OutputKind
from domicile.cli.arguments import ArgumentReader
from domicile.cli.build_common import open_compiler, show_progress
from domicile.cli.console import escape_control_characters
from domicile.cli.parser import Parser
from domicile.host.programs.jit_launch import satisfies_corelib_contract
from domicile.shim.application import resolve_application


def main(command_line: ArgumentReader) -> int:
    parser = Parser("missing", epilog="The exit status is 1 if there are any.")
    parser.add_argument("source", metavar="APP.dll")
    parser.add_argument("--brief", action="store_true", help="leave out how each is reached")
    arguments = parser.parse_args(command_line.read_remaining())
    options = BuildOptions("", OutputKind.EXE)
    with open_compiler(resolve_application(arguments.source, satisfies_corelib_contract), options.cpu) as compiler:
        with show_progress() as on_progress:
            graph = Analysis(compiler, options, on_progress).graph
        missing_calls = sorted(diagnostics.find_unimplemented_calls(graph))
        for name, message in missing_calls:
            reasons = () if arguments.brief else diagnostics.format_reason_chain(graph, name)
            print(message, *map(escape_control_characters, reasons), sep="\n")
    return int(bool(missing_calls))
