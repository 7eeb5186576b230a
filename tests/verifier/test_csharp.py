"""Safe C# verifies without diagnostics, with and without optimization."""

import re
from pathlib import Path

import pytest

from domicile.cli.verify import load_module
from domicile.verifier.verification import format_location, verify_module

SAFE = Path(__file__).with_name("Safe.cs")
PROGRAMS = sorted((SAFE.parents[1] / "programs").glob("*.cs"))


def collect_diagnostics(assembly, **options):
    return [
        f"{format_location(diagnostic)}: {diagnostic.violation.reason}"
        for diagnostic in verify_module(load_module(str(assembly), [], **options))
    ]


@pytest.mark.parametrize("build", ["-optimize+", "-optimize-"])
def test_modern_csharp_verifies_as_untrusted(toolchain, build):
    assert collect_diagnostics(toolchain.compile_library(SAFE, "-unsafe-", build), is_trusted=False) == []


@pytest.mark.parametrize(
    "source", [path for path in PROGRAMS if not re.search(r"\bunsafe\b", path.read_text())], ids=lambda path: path.stem
)
def test_safe_program_has_no_diagnostics(toolchain, source):
    assert collect_diagnostics(toolchain.compile(source)) == []
