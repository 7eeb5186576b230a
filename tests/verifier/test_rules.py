"""Each case is IL text, with the expected diagnostic in a comment on the offending line; see `cases/common.inc`."""

import re
from pathlib import Path

import pytest

from domicile.cli.verify import load_module
from domicile.ilasm import assemble_file
from domicile.metadata.pdb import PortablePdb
from domicile.verifier.diagnostics import Rule
from domicile.verifier.verification import verify_module

CASES = sorted(Path(__file__).with_name("cases").glob("*.il"))
EXPECTATION = re.compile(r"\S.*  // ([a-z-]+): (.*)")


def parse_expected_diagnostics(source):
    lines = source.read_text().splitlines()
    return [(number, *match.groups()) for number, line in enumerate(lines, 1) if (match := EXPECTATION.search(line))]


def find_source_line(diagnostic, source, pdb):
    if diagnostic.offset is None:
        declaration = re.compile(rf"\.class [a-z ]*{re.escape(diagnostic.entity.name)}[ <]")
        return next(number for number, line in enumerate(source.read_text().splitlines(), 1) if declaration.match(line))
    (point,) = [
        candidate for candidate in pdb.sequence_points(diagnostic.entity.token) if candidate.offset == diagnostic.offset
    ]
    return point.line


@pytest.mark.parametrize("source", CASES, ids=lambda source: source.stem)
def test_diagnostics_match_annotations(toolchain, tmp_path, source):
    assembled = assemble_file(str(source), "cases.dll", debug=True)
    (tmp_path / "cases.dll").write_bytes(assembled.image)
    pdb = PortablePdb(assembled.pdb, "cases.pdb")
    diagnostics = verify_module(load_module(str(tmp_path / "cases.dll"), [], is_trusted=False))
    actual = [
        (find_source_line(diagnostic, source, pdb), diagnostic.violation.rule.label, diagnostic.violation.reason)
        for diagnostic in diagnostics
    ]
    assert sorted(actual) == parse_expected_diagnostics(source)


def test_every_rule_has_a_case():
    assert {label for source in CASES for _, label, _ in parse_expected_diagnostics(source)} == {
        rule.label for rule in Rule
    }
