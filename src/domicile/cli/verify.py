"""`domicile verify`: reports invalid and unverifiable IL in an assembly."""

import gc
import json
import os
import sys
from collections import Counter
from pathlib import PureWindowsPath

from domicile.cli.arguments import ArgumentReader
from domicile.cli.console import escape_control_characters, print_diagnostic
from domicile.cli.parser import Parser
from domicile.errors import BadImage, Error
from domicile.metadata.pdb import PortablePdb, SourceLine
from domicile.shim.application import resolve_application
from domicile.shim.deps import get_simple_name
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.system import TypeSystem
from domicile.verifier.diagnostics import Diagnostic
from domicile.verifier.names import format_name
from domicile.verifier.verification import format_location, verify_module

CLEAN, FINDINGS, UNREADABLE = range(3)


def main(command_line: ArgumentReader) -> int:
    parser = Parser("verify", epilog="Exits with 0 if it is clean, 1 if there are findings, and 2 if it is unreadable.")
    parser.add_argument("assembly", metavar="LIB.dll")
    parser.add_argument("--json", action="store_true", help="print the findings as a JSON array")
    parser.add_argument(
        "--untrusted", action="store_true", help="also report the calls that `run --deny unsafe` denies"
    )
    parser.add_argument(
        "-r", "--reference", metavar="OTHER.dll", action="append", default=[], help="an assembly that is not beside it"
    )
    arguments = parser.parse_args(command_line.read_remaining())
    gc.disable()  # Nearly every allocated object stays live.
    try:
        module = load_module(arguments.assembly, arguments.reference, is_trusted=not arguments.untrusted)
        findings = list(verify_module(module))
        lines = _find_source_lines(module, findings)
        text = (
            _format_findings_json(findings, lines)
            if arguments.json
            else "".join(map(_format_finding, findings, lines, strict=True))
        )
    except Error as error:
        print_diagnostic("error", error)
        return UNREADABLE
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.flush()
    if not arguments.json:
        counts = Counter(finding.violation.rule.verdict for finding in findings)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        print(f"{arguments.assembly}: {summary or 'verified'}", file=sys.stderr)
    return FINDINGS if findings else CLEAN


def load_module(path: str, references: list[str], *, is_trusted: bool = True) -> Module:
    """Load the assembly at `path` as a run would, except that it and `references` override framework assemblies.

    `is_trusted` is the trust setting of the type system that loads it.
    """
    application = resolve_application(path)
    for reference in references:
        if not os.path.isfile(reference):
            raise Error(f"cannot find {reference}: there is no such file")
    explicit_paths = {get_simple_name(file): os.path.realpath(file) for file in (*references, application.entry)}
    replaced = {
        name for name, file in explicit_paths.items() if file != os.path.realpath(application.assemblies.get(name, ""))
    }
    framework = application.framework_assemblies - replaced
    system = TypeSystem(application.assemblies | explicit_paths, framework, is_trusted=is_trusted)
    module = system.default_context.load(get_simple_name(application.entry))
    assert module
    return module


def _find_source_lines(module: Module, findings: list[Diagnostic]) -> list[SourceLine | None]:
    try:
        pdb = PortablePdb.of(module.file) if findings else None
        return [
            pdb.source_line(finding.entity.token, finding.offset) if pdb and finding.offset is not None else None
            for finding in findings
        ]
    except BadImage as error:
        print_diagnostic("warning", error)
        return [None] * len(findings)


def _format_finding(finding: Diagnostic, source: SourceLine | None) -> str:
    rule = finding.violation.rule
    location_suffix = f" ({PureWindowsPath(source.file).name}:{source.line})" if source else ""
    line = f"{format_location(finding)}{location_suffix}: {finding.violation.reason} [{rule.verdict}: {rule.label}]"
    return escape_control_characters(line) + "\n"


def _format_findings_json(findings: list[Diagnostic], lines: list[SourceLine | None]) -> str:
    records = [
        {
            "verdict": fault.rule.verdict,
            "rule": fault.rule.label,
            "type": format_name(entity.owner if isinstance(entity, Method) else entity),
            "method": format_name(entity) if isinstance(entity, Method) else None,
            "token": entity.token,
            "offset": offset,
            "file": source.file if source else None,
            "line": source.line if source else None,
            "message": fault.reason,
            "expected": fault.expected,
            "found": fault.found,
        }
        for (entity, offset, fault), source in zip(findings, lines, strict=True)
    ]
    return json.dumps(records, indent=2) + "\n"
