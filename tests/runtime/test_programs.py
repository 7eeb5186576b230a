"""Every file in programs/ must have the same output and exit status on Domicile and on `dotnet`."""

import os
import sys

import pytest

from domicile.ilasm import assemble_file
from domicile.shim.application import resolve_application
from domicile.shim.sdk import write_runtime_config
from support.harness import MODES, TESTS, assert_same_output, run_domicile, run_process

PROGRAMS = sorted((TESTS / "programs").glob("*.cs"))
EXAMPLES = sorted((TESTS.parent / "examples").glob("*.cs"))


def list_test_cases():
    """Return a pytest parameter for each combination of program and tiering mode.

    Programs whose framework code takes minutes to optimise run at tier 1 only under `make test-all`.
    """
    is_thorough = bool(os.environ.get("DOMICILE_TEST_ALL"))
    return [
        pytest.param(source, options, id=f"{name}-{source.stem}")
        for source in PROGRAMS
        for name, options in MODES.items()
        if name != "tier1" or is_thorough or not source.stem.startswith(("emit_", "lib", "reflect_"))
    ]


@pytest.mark.parametrize(("source", "mode"), list_test_cases())
def test_program_matches_dotnet(source, mode, toolchain, on_dotnet):
    program = toolchain.compile(source)
    expected = on_dotnet(program)
    assert expected.stdout, expected.stderr
    assert_same_output(run_domicile("run", *mode, program), expected)
    if not mode:
        assert_same_output(run_domicile("run", program), expected)  # The second run uses the cache.


def test_inlined_frames_keep_their_lines(toolchain, on_dotnet):
    program = toolchain.compile(TESTS / "programs/reflect_source_lines.cs")
    assert_same_output(run_domicile("run", "--tier", "1", program), on_dotnet(program))


def test_arguments_are_passed_verbatim(toolchain, on_dotnet):
    program = toolchain.compile(TESTS / "programs/core_exit.cs")
    arguments = ["--tier", "@absent.rsp", "--", "", "two words", "na\u00efve \U0001f3e0"]
    assert_same_output(run_domicile("run", program, *arguments), on_dotnet(program, *arguments))


def test_inherited_sigint_ignore_is_preserved(toolchain):
    program = toolchain.compile(
        'System.Diagnostics.Process.Start("sh", ["-c", "kill -INT $PPID $$; echo alive"]).WaitForExit();'
    )
    result = run_process("sh", "-c", 'trap "" INT; exec "$@"', "sh", sys.executable, "-m", "domicile", "run", program)
    assert (result.status, result.stdout) == (0, "alive\n")


def test_warm_runs_the_program_and_leaves_it_runnable(toolchain, on_dotnet):
    program = toolchain.compile(TESTS / "programs/core_arrays.cs")
    assert_same_output(run_domicile("warm", program), on_dotnet(program))
    assert_same_output(run_domicile("run", program), on_dotnet(program))


def test_profile_optimized_code_handles_different_input(toolchain, on_dotnet):
    program = toolchain.compile(TESTS / "programs/jit_profiles.cs")
    assert_same_output(run_domicile("warm", program, "training"), on_dotnet(program, "training"))
    assert_same_output(run_domicile("run", program), on_dotnet(program))


@pytest.mark.parametrize("source", EXAMPLES, ids=lambda source: source.stem)
def test_example_runs_from_source(source, on_dotnet):
    expected = on_dotnet(resolve_application(str(source)).entry)
    assert expected.status == 0
    assert_same_output(run_domicile("run", source), expected)


@pytest.mark.parametrize("source", sorted((TESTS / "il").glob("*.il")), ids=lambda source: source.stem)
def test_il_program_matches_dotnet(source, mode, toolchain, on_dotnet, tmp_path):
    """Check that the IL program `source` has the same output as on `dotnet`.

    Together, these programs cover every opcode, including cases that C# never emits.
    """
    program = tmp_path / f"{source.stem}.dll"
    program.write_bytes(assemble_file(str(source), program.name).image)
    write_runtime_config(str(program), {})
    assert_same_output(run_domicile("run", *mode, program), on_dotnet(program))
