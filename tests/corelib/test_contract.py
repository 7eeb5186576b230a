"""Every name that we bind in CoreLib resolves, and every native function compiles."""

import pytest

from domicile.compiler import backend, pipeline
from domicile.compiler.emitter import Tier
from domicile.compiler.intrinsic_registry import find_replacement
from domicile.compiler.ir.printer import Printer
from domicile.engine.contract import find_violations
from domicile.engine.handlers.thread_pool import COMPLETION_TYPES
from domicile.engine.registry import load_registrations
from domicile.metadata import schema
from domicile.native.declarations import REGISTRY, Declaration, Linkage, implements
from domicile.native.symbols import get_method_symbol, get_native_symbol


def compile_at_baseline_tier(system, symbol):
    compilation = pipeline.compile_to_ir(system, symbol.name, Tier.BASELINE)
    text = Printer(compilation.module, with_hints=False).format_module()
    assert backend.compile_to_object(text, backend.get_host_processor(), optimizes=False).startswith(b"\x7fELF")
    return [name for name in compilation.module.symbols if name[0] == "e"]


def test_corelib_has_no_contract_violations(system):
    assert list(find_violations(system)) == []


def test_missing_corelib_member_is_contract_violation(system, monkeypatch):
    monkeypatch.setattr(REGISTRY, "implementations", dict(REGISTRY.implementations))
    monkeypatch.setattr(REGISTRY, "functions", dict(REGISTRY.functions))
    implements("System.Object::Vanished", "Vanished_QCall")(lambda: None)
    assert list(find_violations(system)) == ["CoreLib has no System.Object::Vanished", "CoreLib has no Vanished_QCall"]


@pytest.mark.parametrize("source", COMPLETION_TYPES, ids=lambda source: source.name)
def test_renamed_completion_type_is_contract_violation(system, monkeypatch, source):
    assembly_name, prefix = COMPLETION_TYPES[source]
    monkeypatch.setitem(COMPLETION_TYPES, source, (assembly_name, f"{prefix}Renamed"))
    assert list(find_violations(system)) == [
        f"{assembly_name} has no work item type whose name starts with {prefix}Renamed"
    ]


load_registrations()
WITH_BODIES = [
    declaration
    for declaration in REGISTRY.functions.values()
    if declaration.linkage in (Linkage.NATIVE, Linkage.C_ENTRY)
]


@pytest.mark.parametrize("module", sorted({declaration.function.__module__ for declaration in WITH_BODIES}))
def test_native_functions_compile(system, module):
    for declaration in WITH_BODIES:
        if declaration.function.__module__ == module:
            assert compile_at_baseline_tier(system, get_native_symbol(declaration)) == [], declaration.name


def test_implementations_compile_for_their_methods(system):
    corelib = system.corelib
    methods = [corelib.resolve_method(token) for token in corelib.tables[schema.MethodDefRow].tokens]
    implemented = [method for method in methods if isinstance(find_replacement(method), Declaration)]
    assert len(implemented) >= len(REGISTRY.implementations)
    for method in implemented:
        assert compile_at_baseline_tier(system, get_method_symbol(method)) == [], method
