"""The programs of tests/programs, built ahead of time. `make test-all` builds them all."""

import os
from pathlib import Path

import pytest

from support.harness import TESTS, assert_same_output, run_standalone

SAMPLE = ["core_exceptions", "core_generics", "core_unhandled", "gc_finalizers", "jit_struct_shapes", "reflect_methods"]
RECORDED = ("interop", "lib", "reflect", "types_dynamic_interfaces")
# These load or generate code, which AOT binaries do not support; see test_executables.py.
NEED_THE_JIT = ("emit_", "reflect_callers", "reflect_interning", "reflect_loading", "reflect_modules")


def select_programs():
    if not os.environ.get("DOMICILE_TEST_ALL"):
        return [TESTS / "programs" / f"{name}.cs" for name in SAMPLE]
    return [source for source in sorted((TESTS / "programs").glob("*.cs")) if not source.stem.startswith(NEED_THE_JIT)]


@pytest.mark.parametrize("source", select_programs(), ids=lambda source: source.stem)
def test_aot_program_matches_dotnet(source, toolchain, on_dotnet, build):
    assembly = toolchain.compile(source)
    is_recorded = source.stem.startswith(RECORDED) or "using System.Reflection;" in source.read_text()
    # Vector widths and estimate instructions depend on the CPU.
    processor = ["--cpu", "native"] * source.stem.startswith("simd_")
    result, program = build(assembly, source.stem, *processor, *["--record", ""] * is_recorded)
    if not is_recorded and "help: --record" in result.stderr:
        _, program = build(assembly, source.stem, *processor, "--record", "")
    variables = {
        # An AOT binary uses the system's ICU, whereas conda-forge's `dotnet` uses its bundled copy.
        "libs_cultures": {"LD_LIBRARY_PATH": Path(toolchain.sdk.root).parent},
        "libs_system": {"PATH": os.defpath},  # This program starts child processes.
    }
    assert_same_output(run_standalone(program, **variables.get(source.stem, {})), on_dotnet(assembly))
