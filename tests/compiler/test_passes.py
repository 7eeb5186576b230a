"""IL-to-IR file tests of `compiler/passes/`. No LLVM pass runs. `passes/common.inc` describes the format of a case."""

import functools
import re
from collections import Counter
from pathlib import Path

import pytest

from domicile.compiler import passes, pipeline
from domicile.compiler.emitter import Tier
from domicile.compiler.ir.nodes import Access, Address, ManagedCall, Offset
from domicile.compiler.passes.loops import compute_reverse_postorder, find_loops
from domicile.engine.registry import load_registrations
from domicile.ilasm import assemble_file
from domicile.native.symbols import STUB_KINDS, SymbolKind, get_method_symbol
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.system import TypeSystem

CASE_FILES = sorted(Path(__file__).with_name("passes").glob("*.il"))
DIRECTIVE = re.compile(r"^// (check|not|count): (.*)", re.MULTILINE)
CASE = re.compile(r"^((?://.*\n)+)\.method .*?(\w+)\(", re.MULTILINE)
CASES = [
    pytest.param(path, name, directives, id=f"{path.stem}-{name}")
    for path in CASE_FILES
    for comments, name in CASE.findall(path.read_text())
    if (directives := DIRECTIVE.findall(comments))
]


@pytest.fixture(scope="module")
def load_case_file(system, tmp_path_factory):
    """A function that assembles a case file and returns its module. All these modules share one type system."""
    load_registrations()
    framework = system.default_context.paths
    case_system, output_directory = TypeSystem(framework, framework), tmp_path_factory.mktemp("passes")

    @functools.cache
    def load_module(path):
        image_path = output_directory / f"{path.stem}.dll"
        image_path.write_bytes(assemble_file(str(path)).image)
        case_system.add_startup_assemblies({path.stem: str(image_path)})
        return case_system.default_context.load(path.stem)

    return load_module


def format_operand(system, operand):
    if not isinstance(operand, Address):
        return operand.text
    name = operand.symbol.name
    if name[0] == SymbolKind.TYPE:
        return f"<type {resolve_key(system, name[1:])}>"
    return f"<{pipeline.get_display_name(system, name) if name[0] in STUB_KINDS else ascii(name)}>"


def format_instruction(system, instruction):
    """Format `instruction` as `%result = op type operands targets`, then its alias tag and the flags that are set."""
    operands = [format_operand(system, operand) for operand in instruction.operands]
    words = [instruction.text, "=", instruction.op, instruction.type, *operands, *map(str, instruction.targets)]
    if isinstance(detail := instruction.detail, Access | Offset | ManagedCall):
        words += filter(None, [getattr(detail, "tag", None)])
        words += [name for name, value in detail._asdict().items() if value is True]
    return " ".join(words)


def format_function(system, function):
    """Yield a summary of each loop of `function`, ordered by poll count, then its blocks in reverse postorder."""
    op_counts = [
        Counter(instruction.op for block in loop.blocks for instruction in block.instructions)
        for loop in find_loops(function)
    ]
    for counts in sorted(op_counts, key=lambda counts: counts["poll"]):
        yield f"loop guards={counts['guard']} polls={counts['poll']} keep_alives={counts['keep_alive']}"
    for block in compute_reverse_postorder(function.entry):
        yield f"{block}:{' cold' * block.is_cold}"
        yield from (f"  {format_instruction(system, instruction)}" for instruction in block.instructions)


@pytest.mark.parametrize(("path", "method_name", "directives"), CASES)
def test_ir_matches_directives(load_case_file, path, method_name, directives):
    module = load_case_file(path)
    symbol = get_method_symbol(module.global_type.get_method(method_name))
    compilation = pipeline.compile_to_ir(module.system, symbol.name, Tier.OPTIMIZED)
    lines = [*format_function(module.system, compilation.module.functions[0])]
    print(*lines, sep="\n")
    # Invalid IL compiles to a throw, which would satisfy any `not`.
    assert compilation.tier is Tier.OPTIMIZED
    assert any(" = return " in line for line in lines)
    remaining_lines = iter(lines)
    for directive, pattern in directives:
        if directive == "check":
            assert any(re.search(pattern, line) for line in remaining_lines), f"check: {pattern}"
        else:
            expected_count, pattern = pattern.split(" ", 1) if directive == "count" else (0, pattern)
            assert sum(bool(re.search(pattern, line)) for line in lines) == int(expected_count), pattern


def test_every_pass_has_a_case_file():
    pass_names = {path.stem for path in Path(passes.__file__).parent.glob("[!_]*.py")}
    assert {path.stem for path in CASE_FILES} == pass_names


@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.stem)
def test_every_directive_belongs_to_a_case(path):
    directive_count = sum(len(case.values[2]) for case in CASES if case.values[0] == path)
    assert 0 < directive_count == len(re.findall(r"^\s*// *\w+:", path.read_text(), re.MULTILINE))
