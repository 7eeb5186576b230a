"""Each declaration in `host_abi.py` or `manager_abi.py`, and each `ManagerSpec`, matches the code it describes."""

import ast
import inspect
from importlib import import_module
from pkgutil import iter_modules

import pytest

from domicile import managers
from domicile.engine.registry import load_registrations
from domicile.host.adapters import CALLBACK_METHODS, handles_callback
from domicile.host.manager_specs import MANAGER_SPECS
from domicile.host.settings import Control
from domicile.managers.io import SOURCES
from domicile.native import host_abi, manager_abi
from domicile.native import types as nt
from domicile.native.declarations import REGISTRY, Linkage
from domicile.native.host_abi import Callback, Convention
from domicile.runtime.control.manager_calls import InstalledManagers

load_registrations("domicile.bridge.native")
ADAPTER_CLASSES = {spec.name: spec.get_adapter_class() for spec in MANAGER_SPECS}
EXPORTS = [
    export
    for module in (host_abi, manager_abi)
    for export in vars(module).values()
    if isinstance(export, host_abi.Export)
]


def parametrize_exports(*conventions):
    exports = [export for export in EXPORTS if export.convention in conventions]
    assert exports
    return pytest.mark.parametrize("export", exports, ids=lambda export: export.prototype.__name__)


def walk_function(function):
    return ast.walk(ast.parse(inspect.getsource(function)))


@parametrize_exports(Convention.C_ENTRY, Convention.INDIRECT)
def test_export_has_the_declared_signature(export):
    declaration = REGISTRY.functions[export.qualified_name]
    expected, actual = nt.get_prototype(export.prototype), nt.get_prototype(declaration.function)
    is_c_entry = export.convention is Convention.C_ENTRY
    assert declaration.linkage is (Linkage.C_ENTRY if is_c_entry else Linkage.NATIVE)
    assert declaration.is_bootstrap or not is_c_entry
    # The host passes a struct's address as an int.
    actual_parameters = [
        (name, nt.WORD if isinstance(type_, nt.StructAddress) else type_) for name, type_ in actual.parameters.items()
    ]
    assert (actual_parameters, actual.result) == (list(expected.parameters.items()), expected.result)


@parametrize_exports(Convention.SLOTS)
def test_export_uses_the_declared_argument_slots(export):
    declaration = REGISTRY.functions[export.qualified_name]
    prototype, signature = nt.get_prototype(declaration.function), inspect.signature(export.prototype)
    (slots_name,) = prototype.parameters
    assert (declaration.linkage, prototype.result) == (Linkage.NATIVE, nt.VOID)
    actual_indices = {
        node.slice.value
        for node in walk_function(declaration.function)
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) == slots_name
    }
    first_index = 1 if signature.return_annotation is None else 0
    assert actual_indices == set(range(first_index, 1 + len(signature.parameters)))


@pytest.mark.parametrize("view_class", host_abi.StructView.__subclasses__())
def test_struct_has_the_declared_fields(view_class):
    module, _, name = view_class.qualified_name.rpartition(".")
    members = nt.get_struct_layout(getattr(import_module(f"domicile.{module}"), name)).members
    field_classes = {
        nt.Boolean: host_abi.BooleanField,
        nt.InlineStorage: host_abi.InlineField,
        **dict.fromkeys((nt.Integer, nt.Pointer, nt.StructAddress, nt.Reference), host_abi.IntegerField),
    }
    declared = {name: type(field) for name, field in vars(view_class).items() if isinstance(field, host_abi.Field)}
    assert declared
    assert declared == {name: field_classes[type(members[name].type)] for name in declared}


@pytest.mark.parametrize("callback", Callback, ids=lambda callback: callback.name)
def test_callback_is_handled_by_its_managers_adapter(callback):
    (adapter_class,) = [cls for name, cls in ADAPTER_CLASSES.items() if callback.name.startswith(f"{name.upper()}_")]
    assert CALLBACK_METHODS[callback] in vars(adapter_class).values()


def test_native_callback_arguments_match_handler_parameters():
    modules = {inspect.getmodule(declaration.function) for declaration in REGISTRY.functions.values()}
    sources = [source for source in map(inspect.getsource, modules) if "Callback." in source]
    used_callbacks = set()
    for call in [node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]:
        arguments = list(map(ast.unparse, call.args))
        for name in [argument.removeprefix("Callback.") for argument in arguments if argument.startswith("Callback.")]:
            used_callbacks.add(callback := Callback[name])
            words = arguments[1:] if ast.unparse(call.func).startswith("call_host_manager") else ["forwarded"] * 3
            passed_count = max([index for index, word in enumerate(words, 1) if word != "0"], default=0)
            assert passed_count == CALLBACK_METHODS[callback].__code__.co_argcount - 1, name
    assert used_callbacks == set(Callback)


def test_second_handler_for_a_callback_raises_value_error():
    with pytest.raises(ValueError, match="MEMORY_GRANT has two handlers"):
        handles_callback(Callback.MEMORY_GRANT)(lambda self: None)


def test_completion_sources_match_io_manager():
    assert tuple(source.name.lower() for source in manager_abi.CompletionSource if source) == SOURCES


def test_each_manager_module_has_a_spec():
    assert set(ADAPTER_CLASSES) == {module.name for module in iter_modules(managers.__path__)}


@pytest.mark.parametrize("spec", MANAGER_SPECS, ids=lambda spec: spec.name)
def test_spec_names_existing_members(spec):
    protocol = spec.get_protocol()
    assert protocol.__module__ == f"domicile.managers.{spec.name}"
    assert {*spec.required_methods, *spec.in_process_methods} <= vars(protocol).keys()
    assert spec.builtin_option in (None, *Control._fields)
    assert nt.get_declared_fields(InstalledManagers)[spec.name] == nt.BOOLEAN
