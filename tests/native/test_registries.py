"""Every name by which the compiler or the runtime refers to a function resolves to exactly one definition."""

import ast
import inspect
from importlib import import_module

import pytest

from domicile.compiler.intrinsic_registry import register_intrinsic
from domicile.compiler.thunks import register_thunk
from domicile.corelib.emit import builders
from domicile.engine.handler_registry import query_handler, request_handler
from domicile.engine.handlers.emit.module_editor import ModuleEditor
from domicile.engine.registry import load_registrations
from domicile.native.declarations import REGISTRY, helper, implements
from domicile.native.helpers import Helper
from domicile.runtime.dispatch import resolve_virtual_method
from domicile.runtime.throw_helpers import throw_overflow


@pytest.fixture(scope="module", autouse=True)
def _load_all_registrations():
    load_registrations("domicile.bridge.native", "domicile.bridge.generator")
    import_module("domicile.aot.runtime.query_tables")


def test_helper_members_and_functions_match():
    assert REGISTRY.helpers.keys() == set(Helper)


def test_helper_without_member_is_rejected():
    def unlisted_function():
        pass

    with pytest.raises(ValueError, match="'unlisted_function' is not a valid Helper"):
        helper(unlisted_function)


@pytest.mark.parametrize(
    ("decorator", "description"),
    [
        (helper, "helper 'throw_overflow'"),
        (implements("Environment_Exit"), "implementation"),
        (register_intrinsic("System.Runtime.CompilerServices.RuntimeHelpers::CreateSpan"), "intrinsic"),
        (register_thunk("shuffle"), "thunk 'shuffle'"),
        (query_handler(resolve_virtual_method), "handler 'runtime.dispatch.resolve_virtual_method'"),
        (request_handler(builders.edit_module), "handler 'corelib.emit.builders.edit_module'"),
    ],
)
def test_duplicate_registration_is_rejected(decorator, description):
    with pytest.raises(ValueError, match=f"duplicate registration of {description}"):
        decorator(throw_overflow)


def test_each_edit_message_names_a_module_editor_method():
    operations = {
        node.args[1].value.decode()
        for node in ast.walk(ast.parse(inspect.getsource(builders)))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "_begin_edit"
    }
    public_methods = {name for name, _ in inspect.getmembers(ModuleEditor, inspect.isfunction) if name[0] != "_"}
    assert "define_type" in operations
    assert operations <= public_methods
