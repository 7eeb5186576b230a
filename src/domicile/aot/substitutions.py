"""The method and call substitutions of AOT binaries. Each substitution excludes code that would never run."""

import struct
from collections.abc import Iterator, Mapping
from functools import partial
from xml.etree import ElementTree

from domicile.aot.runtime import initializer, lazy_icu, library, query_tables, startup, traces
from domicile.aot.runtime.substitution_registry import SUBSTITUTES
from domicile.compiler import objects, value_access
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.intrinsic_registry import DECLINED, Intrinsic, IntrinsicCall
from domicile.compiler.operands import Operand
from domicile.compiler.thunks import register_thunk
from domicile.metadata import schema
from domicile.metadata.custom_attribute import (
    read_first_string,
)
from domicile.metadata.schema import row_of
from domicile.native.declarations import Declaration, Linkage, get_declaration
from domicile.native.helpers import Helper
from domicile.native.symbols import (
    get_handle_symbol,
    get_symbol_key,
)
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.typesystem.modules import Module

# Importing these registers their substitutes. Naming them forces the import even with lazy imports.
_REGISTERING_MODULES = query_tables, lazy_icu, library, initializer, startup, traces
_AOT_RUNTIME_PREFIX = "aot.runtime."
_SWITCH_ATTRIBUTE = "System.Diagnostics.CodeAnalysis.FeatureSwitchDefinitionAttribute"
_USES_RESOURCE_KEYS = "System.Resources.UseSystemResourceKeys"
_STRING_RESOURCE = 1


def get_feature_switches(properties: Mapping[str, str]) -> dict[str, bool]:
    lowered = {name: value.lower() for name, value in sorted(properties.items())}
    return {name: value == "true" for name, value in lowered.items() if value in ("true", "false")}


class ClosedWorld:
    """The `Substitutions` implementation for an AOT build with a fixed set of feature switches."""

    def __init__(self, switches: Mapping[str, bool]) -> None:
        self._switches = {_USES_RESOURCE_KEYS: False, **switches}
        self._constants: dict[Module, dict[tuple[str, str], bool]] = {}

    def __repr__(self) -> str:
        return f"ClosedWorld({self._switches!r})"

    def get_call_substitute(self, caller: str, callee: Declaration) -> Declaration:
        if get_symbol_key(caller).startswith(_AOT_RUNTIME_PREFIX):
            return callee
        is_request = callee.linkage is Linkage.REQUEST
        return SUBSTITUTES.get(callee.name) or (get_declaration(query_tables.reject_request) if is_request else callee)

    def find_method_substitute(self, definition: Method) -> Intrinsic | Declaration | None:
        module, name = definition.module, (definition.owner.full_name, definition.name)
        if not module.is_framework:
            return None
        if module not in self._constants:
            self._constants[module] = dict([*self._iterate_switch_getters(module), *self._iterate_illink_stubs(module)])
        if name in self._constants[module]:
            return Intrinsic(partial(_emit_constant, self._constants[module][name]), takes_deferred=False)
        if name == ("System.SR", "GetResourceString") and not self._switches[_USES_RESOURCE_KEYS]:
            return Intrinsic(_emit_resource_string, takes_deferred=True)
        return SUBSTITUTES.get(f"{definition.owner.core_name}::{definition.name}")

    def _iterate_switch_getters(self, module: Module) -> Iterator[tuple[tuple[str, str], bool]]:
        file, rows = module.file, module.tables[schema.CustomAttributeRow]
        constructors = list(rows.column("constructor"))
        switch_constructors = {
            constructor
            for constructor in set(constructors)
            if file.get_attribute_name(constructor) == _SWITCH_ATTRIBUTE
        }
        for row in [
            rows[token]
            for token, constructor in zip(rows.tokens, constructors, strict=True)
            if constructor in switch_constructors
        ]:
            switch = read_first_string(row.value)
            for accessor in module.tables[schema.MethodSemanticsRow].where("association", row.parent):
                getter = module.resolve_method(accessor.method)
                if switch in self._switches and getter.name.startswith("get_"):
                    yield (getter.owner.full_name, getter.name), self._switches[switch]

    def _iterate_illink_stubs(self, module: Module) -> Iterator[tuple[tuple[str, str], bool]]:
        """Yield the methods of `module` that `ILLink.Substitutions.xml` makes constant under the current switches."""
        for content in _read_resources(module, "ILLink.Substitutions.xml"):
            for assembly in ElementTree.fromstring(content):
                for type_ in assembly.iter("type"):
                    for method in type_.iterfind("method[@body='stub']"):
                        conditions = [
                            element.attrib for element in (assembly, type_, method) if "feature" in element.attrib
                        ]
                        result, _, name = method.get("signature", "").partition("(")[0].partition(" ")
                        condition_results = [
                            self._switches.get(condition["feature"]) == (condition["featurevalue"] == "true")
                            for condition in conditions
                        ]
                        if condition_results and all(condition_results) and result in ("System.Boolean", "System.Void"):
                            yield (type_.attrib["fullname"].replace("/", "+"), name), method.get("value") == "true"


def _emit_constant(value: bool, emitter: Emitter, call: IntrinsicCall) -> Operand | None:
    return None if call.method.signature.result.is_void else value_access.make_boolean(emitter, value)


def _read_resources(module: Module, suffix: str) -> list[bytes]:
    rows = module.tables[schema.ManifestResourceRow]
    embedded = [row for row in rows if row.name.endswith(suffix) and not row_of(row.implementation)]
    return [bytes(module.file.pe.resource(row.offset)) for row in embedded]


def _emit_resource_string(emitter: Emitter, call: IntrinsicCall) -> Operand:
    """Emit the resource lookup `call` as a string literal if its key is constant.

    The framework has one language, so no `ResourceManager` is needed.
    """
    key = call.arguments[0].known_value
    if isinstance(key, str) and (text := _get_resource_strings(call.method.module).get(key)) is not None:
        return objects.get_string_literal(emitter, text)
    return DECLINED


@memoized
def _get_resource_strings(module: Module) -> dict[str, str]:
    tables = _read_resources(module, ".SR.resources") or _read_resources(module, ".Strings.resources")
    return {key: text for table in tables for key, text in _parse_string_resources(table)}


def _read_length_prefixed(content: bytes, start: int) -> tuple[bytes, int]:
    """Return the bytes that follow the 7-bit encoded length at offset `start` of `content`, and their end offset."""
    count = shift = 0
    while True:
        count, shift, start = count | (content[start] & 0x7F) << shift, shift + 7, start + 1
        if content[start - 1] < 0x80:
            return content[start : start + count], start + count


def _parse_string_resources(resources: bytes) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each string in `resources`.

    A `.resources` file consists of a header, type names, hashes, name positions, names and values.
    """
    position = 12 + struct.unpack_from("<8xI", resources)[0]
    count, type_count = struct.unpack_from("<4xII", resources, position)
    position += 12
    for _ in range(type_count):
        _, position = _read_length_prefixed(resources, position)
    position += -position % 8 + 8 * count
    (values,), position = struct.unpack_from("<I", resources, position), position + 4
    for _ in range(count):
        name, position = _read_length_prefixed(resources, position)
        value, position = values + struct.unpack_from("<I", resources, position)[0], position + 4
        if resources[value] == _STRING_RESOURCE:
            yield name.decode("utf-16-le"), _read_length_prefixed(resources, value + 1)[0].decode()


@register_thunk("left_out")
def emit_omitted_method_thunk(compilation: Compilation, method: Method) -> None:
    """Emit into `compilation` the throwing vtable entry for `method`, whose type no reachable code instantiates."""
    emitter, (this, *_) = value_access.begin_function(compilation, method.argument_types, method.signature.result)
    emitter.call_helper(Helper.THROW_OMITTED_METHOD, this.value, emitter.get_symbol_address(get_handle_symbol(method)))


@register_thunk("cut_off")
def emit_truncated_method_thunk(compilation: Compilation, method: Method) -> None:
    """Emit into `compilation` a throwing body for `method`, where an unbounded generic recursion was truncated."""
    emitter, _ = value_access.begin_function(compilation, method.argument_types, method.signature.result)
    emitter.emit_throw(
        "System.NotSupportedException", f"This binary was built without {method}. {query_tables.RECORD_HELP}"
    )
