"""`domicile build --kind wheel`: compiles a library to a Python wheel."""

import argparse
import keyword
import re
from pathlib import Path

from domicile.aot.options import BuildOptions, OutputKind
from domicile.aot.output_files import find_linker
from domicile.aot.wheels import packaging
from domicile.bridge import wheel_provider
from domicile.bridge.pyi_writer import generate_package_stub, generate_stub_files
from domicile.cli.arguments import UsageError
from domicile.cli.build_common import open_compiler, print_diagnostics, show_progress
from domicile.cli.outputs import write_outputs
from domicile.host.domain import Domain
from domicile.shim.application import Application
from domicile.shim.directories import find_cache_directory


def _generate_stub_files(source: str, module: str) -> dict[str, str]:
    with Domain() as domain:
        name, bridge_context = domain.load(source).name.lower(), domain._bridge
        files = {
            f"_types/{path}": text
            for path, text in generate_stub_files(bridge_context, name, f"{module}._types.").items()
        }
        return files | {
            "_types/__init__.pyi": "",
            "__init__.pyi": generate_package_stub(bridge_context, name, f"{module}._types."),
        }


def build_wheel(application: Application, arguments: argparse.Namespace) -> int:
    module = arguments.module or re.sub(r"\W", "_", Path(application.entry).stem.lower())
    if not module.isidentifier() or not module.isascii() or keyword.iskeyword(module):
        raise UsageError(
            f"Python cannot import {module!r}: the package name must be an ASCII identifier and not a keyword\n"
            "  help: set the package name with --module"
        )
    if arguments.record:
        raise UsageError("--record needs a program to run, so it cannot be combined with --kind wheel")
    find_linker(OutputKind.SHARED)
    application, surface = packaging.compute_api_surface(application, find_cache_directory())
    options = BuildOptions(wheel_provider.LIBRARY, OutputKind.SHARED, arguments.cpu, tuple(arguments.keep))
    with open_compiler(application, options.cpu) as compiler:
        with show_progress() as on_progress:
            analysis = packaging.WheelAnalysis(compiler, options, surface, on_progress)
        print_diagnostics(analysis.graph, arguments.why)
        name, content = packaging.build_wheel(analysis, module, _generate_stub_files(application.entry, module))
    write_outputs({Path(arguments.output or ".", name): content}, arguments.source)
    return 0
