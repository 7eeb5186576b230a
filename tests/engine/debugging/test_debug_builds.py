"""Methods that disable optimization stay unoptimized, even when hot."""

import re

from support.harness import TESTS, assert_same_output, run_domicile

SOURCE = TESTS / "engine/debugging/DebugBuild.cs"


def get_method_tiers(program):
    """Return the tier at which each method of `program` is compiled."""
    listing = run_domicile("run", "--tier", "1", "--dump", "Program::", program).stderr
    return dict(re.findall(r"^; ===== Program::(\w+) \((\w+)\)", listing, re.MULTILINE))


def test_debug_build_preserves_frames_and_locals(toolchain, on_dotnet):
    program = toolchain.compile(SOURCE, "-optimize-")
    assert "Program.Outer" in on_dotnet(program).stdout
    assert "\nTrue\n" in on_dotnet(program).stdout
    result = run_domicile("warm", "--log", program)
    assert_same_output(result, on_dotnet(program))
    assert "swapping in Program::" not in result.stderr
    assert get_method_tiers(program) == dict.fromkeys(
        ["Main", "Outer", "Inner", "OutlivesItsLastUse", "Marked"], "debug"
    )


def test_release_build_optimizes_all_but_marked_method(toolchain):
    method_tiers = get_method_tiers(toolchain.compile(SOURCE))
    assert (method_tiers["Main"], method_tiers["Marked"]) == ("optimized", "debug")
    assert "Outer" not in method_tiers  # `Outer` was inlined.
