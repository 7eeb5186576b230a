"""Invariants over all framework types. The programs in programs/ compare individual results with `dotnet`."""

import random

import pytest

from domicile.metadata import schema
from domicile.typesystem.casting import can_cast
from domicile.typesystem.dispatch import resolve_virtual
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.layout import get_layout
from domicile.typesystem.members import Signature
from domicile.typesystem.system import TypeSystem


def list_type_definitions(module):
    return [module.get_type_definition(token) for token in module.tables[schema.TypeDefRow].tokens]


def generate_type(system, rng, depth):
    named = rng.choice(list_type_definitions(system.get_module(rng.choice(["", "system.linq"]))))
    if not depth:
        return rng.choice([named, *named.arguments])
    inner = [generate_type(system, rng, depth - 1) for _ in range(max(len(named.arguments), 2))]
    return rng.choice(
        [
            named.instantiate_type(*inner[: len(named.arguments)]),
            system.get_array_type(inner[0], rng.randrange(13)),
            inner[0].pointer,
            inner[0].byref,
            system.get_function_pointer_type(Signature(9, inner[0], tuple(inner[1:]))),
        ]
    )


def test_entity_key_round_trips_across_type_systems(system):
    rng = random.Random(1)
    other = TypeSystem(system.default_context.paths, system.default_context.framework)
    for _ in range(200):
        type_ = generate_type(system, rng, rng.randrange(4))
        for entity in [type_, *getattr(type_, "methods", [])[:3], *getattr(type_, "fields", [])[:3]]:
            assert resolve_key(system, entity.key) is entity
            assert repr(resolve_key(other, entity.key)) == repr(entity)


@pytest.mark.parametrize("module_id", ["", "system.collections.immutable"])
def test_every_interface_method_of_a_concrete_type_has_an_implementation(system, module_id):
    for type_ in list_type_definitions(system.get_module(module_id)):
        for interface in () if type_.is_abstract else type_.interfaces:
            for method in interface.methods:
                implementation = resolve_virtual(type_, method)
                assert not implementation.is_abstract
                assert can_cast(type_, implementation.owner)


@pytest.mark.parametrize(
    ("name", "size", "alignment"),
    [("Decimal", 16, 8), ("Guid", 16, 4), ("Int128", 16, 16), ("DateTimeOffset", 16, 8), ("ValueTuple", 1, 1)],
)
def test_struct_layout_has_expected_size_and_alignment(system, name, size, alignment):
    layout = get_layout(system.get_core_type(f"System.{name}"))
    assert (layout.size, layout.alignment) == (size, alignment)


def test_forwarded_type_resolves_to_target(system):
    for facade in ("mscorlib", "netstandard", "system.runtime"):
        assert system.get_module(facade).find_type("System", "String") is system.get_core_type("System.String")
