"""`domicile build`: compiles an assembly to an executable or a library that needs neither .NET nor Python."""

import argparse
import os
import shlex
from contextlib import suppress
from pathlib import Path

from domicile.aot import cpu_targets
from domicile.aot.analysis import Analysis
from domicile.aot.options import BuildOptions, OutputKind, Recording, apply_build_switches
from domicile.aot.output.header import HEADER_MARK, get_header_name
from domicile.aot.output_files import build_output_files, find_linker
from domicile.cli.arguments import ArgumentReader, UsageError
from domicile.cli.build_common import open_compiler, print_diagnostics, show_progress
from domicile.cli.outputs import write_outputs
from domicile.cli.parser import Parser
from domicile.engine.python_gc import reduce_full_collections
from domicile.errors import Error
from domicile.host.programs.jit_launch import satisfies_corelib_contract
from domicile.host.programs.profile_run import record_profile
from domicile.shim.application import resolve_application
lazy from domicile.cli.wheels import build_wheel

_DEFAULT_NAMES = {
    OutputKind.EXE: "{}",
    OutputKind.SHARED: "lib{}.so",
    OutputKind.STATIC: "lib{}.a",
    OutputKind.OBJECT: "{}.o",
}


def _create_parser() -> Parser:
    parser = Parser("build")
    add = parser.add_argument
    add("source", metavar="APP.dll")
    add(
        "-o", "--output", metavar="OUT", type=Path, help="by default named after the assembly, in the current directory"
    )
    add("--kind", type=OutputKind, choices=list(OutputKind), default=OutputKind.EXE)
    add("--module", metavar="NAME", help="a wheel's import name; by default the assembly's name in lower case")
    add(
        "--cpu", choices=cpu_targets.CHOICES, default=cpu_targets.PORTABLE, help="the minimum processor level to run on"
    )
    add(
        "--record",
        metavar='"ARGS"',
        action="append",
        default=[],
        help="run the program, and include everything that it uses",
    )
    add("--keep", metavar="PATTERN", action="append", default=[], help="include these types whole, for reflection")
    add("--why", metavar="NAME", action="append", default=[], help="print why a method or a type is included")
    add("--debug", action="store_true", help="do not optimise the application, and describe its lines and variables")
    add("--invariant-globalization", action="store_true", help="have only the invariant culture, and never load ICU")
    return parser


def _parse_arguments(command_line: ArgumentReader) -> argparse.Namespace:
    """Parse `command_line`. The value of `--record` is taken verbatim, since it may look like an option or `@FILE`."""
    argv = []
    while (argument := command_line.read_argument()) is not None:
        value = command_line.read_verbatim_argument() if argument == "--record" else None
        argv.append(argument if value is None else f"{argument}={value}")
    arguments = _create_parser().parse_args(argv)
    try:
        arguments.record = [shlex.split(text) for text in arguments.record]
    except ValueError as error:
        raise UsageError(f"cannot split the arguments of --record: {error}") from None
    return arguments


def _check_output(output: Path, kind: OutputKind) -> None:
    if os.path.exists(output) and not os.path.isfile(output):
        raise UsageError(
            f"-o must name a regular file, but {output} is not a file\n  help: specify the output file, such as out/app"
        )
    header = output.with_name(get_header_name(output.name))
    with suppress(OSError):
        if kind is not OutputKind.EXE and not header.read_bytes().startswith(HEADER_MARK.encode()):
            raise Error(
                f"the library's header would replace {header}, which is not a generated header\n"
                f"  help: choose another -o"
            )


def main(command_line: ArgumentReader) -> int:
    arguments = _parse_arguments(command_line)
    reduce_full_collections()
    kind, application = (
        arguments.kind,
        resolve_application(arguments.source, satisfies_corelib_contract, is_debugged=arguments.debug),
    )
    application = apply_build_switches(application, invariant_globalization=arguments.invariant_globalization)
    if kind is OutputKind.WHEEL:
        return build_wheel(application, arguments)
    output = arguments.output or Path(_DEFAULT_NAMES[kind].format(Path(arguments.source).stem))
    _check_output(output, kind)
    find_linker(kind)
    recording = record_profile(application, arguments.record) if arguments.record else Recording()
    options = BuildOptions(output.name, kind, arguments.cpu, tuple(arguments.keep), recording)
    with open_compiler(application, options.cpu) as compiler:
        with show_progress() as on_progress:
            analysis = Analysis(compiler, options, on_progress)
        print_diagnostics(analysis.graph, arguments.why, is_recorded=bool(arguments.record))
        files = {output.with_name(name): content for name, content in build_output_files(analysis).items()}
    write_outputs(files, arguments.source, executables=[output] if kind in (OutputKind.EXE, OutputKind.SHARED) else [])
    return 0
