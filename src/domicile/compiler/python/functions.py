"""Emits calls of native Python declarations of any linkage, and compiles the declarations that have a body."""

from collections.abc import Sequence

from domicile.compiler import calls
from domicile.compiler.emitter import Compilation, Emitter
from domicile.compiler.intrinsic_registry import find_substitutions
from domicile.compiler.ir.nodes import I8, I16, I32, I64, NULL, PTR, VOID, Constant, ForeignCall, Value
from domicile.compiler.python.managed_interop import convert_to_managed_operand, convert_to_native_value
from domicile.compiler.python.sources import NativePythonError
from domicile.compiler.python.statements import FunctionCompiler
from domicile.compiler.python.values import coerce_to_representation, coerce_value, get_passed_type, get_stored_type
from domicile.native import types as nt
from domicile.native.declarations import Declaration, Linkage
from domicile.native.helpers import Helper
from domicile.native.symbols import (
    SymbolKind,
    get_native_symbol,
    get_symbol_key,
)

_MAX_QUERY_ARGUMENTS = 3


def emit_native_call(
    emitter: Emitter, callee: Declaration, values: Sequence[Value], *, is_inlined: bool = False
) -> Value:
    """Emit a call of `callee` with `values`, and return the result in native Python's register form.

    `is_inlined` inlines a native Python callee even if it is not declared inline.
    """
    substitutions = find_substitutions(emitter.system)
    if (
        substitutions
        and (substitute := substitutions.get_call_substitute(emitter.compilation.symbol.name, callee)) is not callee
    ):
        callee, values = substitute, values[: len(nt.get_prototype(substitute.function).parameters)]
    prototype = nt.get_prototype(callee.function)
    if len(values) < len(prototype.parameters) or (
        len(values) > len(prototype.parameters) and not prototype.is_variadic
    ):
        raise NativePythonError(f"{callee.name} takes {len(prototype.parameters)} arguments, not {len(values)}")
    # Baseline and cold code call helpers instead of inlining them: it compiles faster, and helpers are optimised.
    is_inlined |= callee.is_inline and (not callee.is_optimized or (emitter.optimizes and not _is_cold_il(emitter)))
    if is_inlined and callee.linkage is Linkage.NATIVE:
        return FunctionCompiler(emitter, callee).emit_body(values).value
    if emitter.compilation.is_bootstrap and not (
        callee.is_bootstrap or callee.linkage in (Linkage.C_FUNCTION, Linkage.REQUEST)
    ):
        caller_name = get_symbol_key(emitter.compilation.symbol.name)
        raise NativePythonError(f"bootstrap function {caller_name} calls non-bootstrap function {callee.name}")
    result = _CALL_EMITTERS[callee.linkage](emitter, callee, prototype, values)
    if prototype.result == nt.Void(returns=False):
        emitter.emit_terminator("unreachable")
    return coerce_value(emitter, result, prototype.result).value


def _is_cold_il(emitter: Emitter) -> bool:
    return emitter.block.is_cold and emitter.function.has_immutable_headers


def _convert_argument(emitter: Emitter, value: Value, type_: nt.NativeType) -> Value:
    return coerce_to_representation(emitter, value, type_, get_passed_type(type_))


def _get_result_types(prototype: nt.Prototype) -> list[str]:
    return [] if isinstance(prototype.result, nt.Void) else [get_passed_type(prototype.result)]


def _get_c_result_type(prototype: nt.Prototype) -> str:
    return VOID if isinstance(prototype.result, nt.Void) else get_stored_type(prototype.result)


def _emit_compiled_call(
    emitter: Emitter, callee: Declaration, prototype: nt.Prototype, values: Sequence[Value]
) -> Value:
    arguments = [_convert_argument(emitter, *pair) for pair in zip(values, prototype.parameters.values(), strict=True)]
    results = emitter.emit_call(
        emitter.get_symbol_address(get_native_symbol(callee)),
        arguments,
        _get_result_types(prototype),
        throws=not callee.is_bootstrap,
        is_cold=callee.is_cold,
    )
    return results[0] if results else NULL


def _emit_c_call(emitter: Emitter, callee: Declaration, prototype: nt.Prototype, values: Sequence[Value]) -> Value:
    fixed = len(prototype.parameters)
    arguments = [
        coerce_to_representation(
            emitter, value, type_, I32 if get_stored_type(type_) in (I8, I16) else get_stored_type(type_)
        )
        for value, type_ in zip(values, prototype.parameters.values(), strict=False)
    ]
    convention = ForeignCall(fixed_count=fixed if prototype.is_variadic else None)
    return emitter.emit_c_call(
        emitter.get_symbol_address(get_native_symbol(callee)),
        [*arguments, *values[fixed:]],
        _get_c_result_type(prototype),
        convention,
    )


def _emit_corelib_call(
    emitter: Emitter, callee: Declaration, prototype: nt.Prototype, values: Sequence[Value]
) -> Value:
    method = emitter.system.get_core_method(callee.target)
    is_construction = method.is_constructor and len(values) < len(method.argument_types)
    types = method.signature.parameters if is_construction else method.argument_types
    if len(types) != len(values):
        raise NativePythonError(
            f"the signature of {callee.name} does not match {method}: expected {len(types)} arguments, got "
            f"{len(values)}"
        )
    arguments = [convert_to_managed_operand(emitter, *pair) for pair in zip(values, types, strict=True)]
    if is_construction:
        return calls.emit_newobj(emitter, method, arguments).parts[-1]
    result = (calls.emit_virtual_call if method.is_virtual else calls.emit_direct_call)(emitter, method, arguments)
    return convert_to_native_value(emitter, result, method.signature.result) if result else NULL


def _emit_engine_call(emitter: Emitter, callee: Declaration, prototype: nt.Prototype, values: Sequence[Value]) -> Value:
    """Emit the query or request `callee`, with `values` converted from the types in `prototype` to three words.

    Missing arguments are padded with 0.
    """
    if len(values) > _MAX_QUERY_ARGUMENTS:
        raise NativePythonError(f"{callee.name} takes {len(values)} arguments; the limit is {_MAX_QUERY_ARGUMENTS}")
    words = [
        coerce_to_representation(emitter, value, type_, I64)
        for value, type_ in zip(values, prototype.parameters.values(), strict=True)
    ]
    words += [Constant(I64, 0)] * (_MAX_QUERY_ARGUMENTS - len(words))
    kind = emitter.get_symbol_address(SymbolKind.QUERY.make_symbol(callee.name))
    return emitter.call_helper(
        Helper.RUN_QUERY if callee.linkage is Linkage.QUERY else Helper.SEND_REQUEST, kind, *words
    )


_CALL_EMITTERS = {
    Linkage.NATIVE: _emit_compiled_call,
    Linkage.C_ENTRY: _emit_c_call,
    Linkage.C_FUNCTION: _emit_c_call,
    Linkage.MANAGED: _emit_corelib_call,
    Linkage.QUERY: _emit_engine_call,
    Linkage.REQUEST: _emit_engine_call,
}


def begin_native_function(compilation: Compilation, declaration: Declaration) -> Emitter:
    prototype = nt.get_prototype(declaration.function)
    if declaration.linkage is Linkage.C_ENTRY:
        function = compilation.module.add_function(
            [get_stored_type(parameter_type) for parameter_type in prototype.parameters.values()], []
        )
        function.c_result = _get_c_result_type(prototype)
    else:
        parameters = [PTR, *[get_passed_type(parameter_type) for parameter_type in prototype.parameters.values()]]
        function = compilation.module.add_function(parameters, _get_result_types(prototype))
        function.is_cold = declaration.is_cold
    return Emitter(compilation, function)


def emit_native_body(emitter: Emitter, declaration: Declaration) -> None:
    function, prototype = emitter.function, nt.get_prototype(declaration.function)
    values = function.parameters if function.c_result else function.parameters[1:]
    # Managed code may have left the upper bits of a `bool`'s register as they were.
    values = [
        emitter.emit_convert(value, I8) if parameter_type == nt.BOOLEAN else value
        for value, parameter_type in zip(values, prototype.parameters.values(), strict=True)
    ]
    result = FunctionCompiler(emitter, declaration).emit_body(values).value
    returned = [function.c_result] if function.c_result else function.results
    emitter.emit_terminator("return", [emitter.emit_convert(result, type_) for type_ in returned if type_ != VOID])
