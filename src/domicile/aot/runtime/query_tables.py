"""Lookup of precomputed query results, and the errors for missing results."""

from typing import Annotated, NoReturn, cast

from domicile.aot.runtime.substitution_registry import substitute_function
from domicile.corelib.startup import end_process
from domicile.corelib.strings import get_module_literals, intern_active_literals, intern_literals
from domicile.native.context import QueryResult
from domicile.native.declarations import bootstrap, c_function, helper, inline, managed, native, query
from domicile.native.objects import Handle, MethodHandle, TypeHandle, get_method_table
from domicile.native.primitives import I32, NULL, WORD_BYTES, Embedded, Ptr, Struct, allocate_local_bytes, external
from domicile.runtime.casts import get_display_name
from domicile.runtime.debugging import prepare_call
from domicile.runtime.delegates import Delegate
from domicile.runtime.domain import domain, region
from domicile.runtime.exceptions import prepare_to_abort
from domicile.runtime.queries import send_request
from domicile.runtime.stacks import find_code_range
from domicile.runtime.text import decode_c_string
from domicile.runtime.throw_helpers import ManagedException, NotSupportedException

RECORD_HELP = 'Build with --record "ARGS", on a run that gets here.'
_MAX_ARITY = 3


@managed("System.PlatformNotSupportedException")
class PlatformNotSupportedException(ManagedException):
    pass


class ParameterKind:
    NUMBER = 0
    TYPE = 1
    ENTRY = 2
    OTHER_HANDLE = 3


class QueryTable(Struct):
    """The precomputed results of one query, at the query's symbol. Rows contain no addresses, so they need no
    relocation.

    A row has one cell per argument and one for the result, each an offset from its column's origin. The rows are
    sorted.
    """

    name: bytes
    arity: int
    parameters: Annotated[Ptr[int], Embedded(_MAX_ARITY)]
    origins: Annotated[Ptr[int], Embedded(_MAX_ARITY + 1)]
    rows: int
    count: int
    is_wide: bool  # True if the table's cells are words instead of `I32`.
    has_single_type_argument: bool  # If true, `--keep` of that type adds the result.
    default_result: QueryResult  # The default result for arguments without a row. If NULL, such a query is a miss.


@query
def get_entity_name(handle: Handle) -> bytes:
    """Return the name of the entity `handle`, for the error message about a missing query result."""
    external()


@c_function
def exit(status: I32) -> NoReturn:
    external()


@inline
def _read_cell(table: QueryTable, index: int) -> int:
    return cast(Ptr[int], table.rows)[index] if table.is_wide else cast(Ptr[I32], table.rows)[index]


@bootstrap
def _find_result(table: QueryTable, arguments: Ptr[int]) -> QueryResult:
    low, high = 0, table.count
    while low < high:
        middle = low + high >> 1
        row, column, expected, actual = middle * (table.arity + 1), 0, 0, 0
        while expected == actual and column < table.arity:
            expected = arguments[column] - table.origins[column] if arguments[column] else 0
            actual = _read_cell(table, row + column)
            column += 1
        if expected == actual:
            return cast(QueryResult, table.origins[table.arity] + _read_cell(table, row + table.arity))
        if actual < expected:
            low = middle + 1
        else:
            high = middle
    return table.default_result


@substitute_function(send_request)
def lookup_precomputed_result(table: QueryTable, first: int, second: int, third: int) -> QueryResult:
    arguments = cast(Ptr[int], allocate_local_bytes(_MAX_ARITY * WORD_BYTES))
    arguments[0], arguments[1], arguments[2] = first, second, third
    result = _find_result(table, arguments)
    if not result:
        _throw_missing_result(table, arguments)
    return result


@native
def _format_argument(parameter: int, word: int) -> str:
    if parameter == ParameterKind.NUMBER or not word:
        return f"{word}"
    if parameter == ParameterKind.ENTRY:
        return decode_c_string(cast(bytes, region.base + find_code_range(word + 1).display_name))
    if parameter == ParameterKind.TYPE:
        return get_display_name(cast(TypeHandle, word))
    return decode_c_string(get_entity_name(cast(Handle, word)))


@native
def _throw_missing_result(table: QueryTable, arguments: Ptr[int]) -> NoReturn:
    argument_list, type_to_keep = "", cast(str, NULL)
    for index in range(table.arity):
        argument = _format_argument(table.parameters[index], arguments[index])
        argument_list = f"{argument_list}, {argument}" if index else argument
        if table.has_single_type_argument and not index:
            type_to_keep = argument
    help_ = RECORD_HELP if type_to_keep is NULL else f"Build with --keep '{type_to_keep}', or with --record \"ARGS\"."
    raise NotSupportedException(
        f"This binary was built without {decode_c_string(table.name)}({argument_list}). {help_}"
    )


@helper
def throw_omitted_method(instance: object, method: MethodHandle) -> NoReturn:
    """Throw an exception for a virtual call of `method` on `instance`, whose implementation the binary omits.

    The build did not find the type of `instance` to be instantiated.
    """
    type_name = get_display_name(get_method_table(instance))
    raise NotSupportedException(
        f"This binary was built without the {decode_c_string(get_entity_name(method))} of {type_name}. "
        f"Build with --keep '{type_name}', or with --record \"ARGS\"."
    )


@native
def reject_request() -> int:
    """Throw `PlatformNotSupportedException` in place of any engine request that has no substitution."""
    raise PlatformNotSupportedException(
        "This binary cannot load or compile code, since it was built ahead of time. Use `domicile run` instead."
    )


@substitute_function(end_process)
def exit_process(code: I32) -> NoReturn:
    exit(code)


@substitute_function(prepare_to_abort)
@bootstrap
def ignore_abort() -> None:
    """Ignore the notification of an abort, since a binary has no cache to save."""


@substitute_function("System.Delegate::InternalEqualMethodHandles")
def has_same_entry(left: Delegate, right: Delegate) -> bool:
    """Return whether `left` and `right` call the same method.

    In a binary a method has one entry point per kind of target, so removing an event handler needs no query.
    """
    return (left._methodPtrAux or left._methodPtr) == (right._methodPtrAux or right._methodPtr)


@substitute_function(intern_active_literals)
def intern_application_literals() -> None:
    """Intern all string literals of the entry assembly, since every method of a binary is treated as compiled."""
    intern_literals(get_module_literals(domain.program.assembly))


@substitute_function("System.Diagnostics.Tracing.EventSourceInitHelper::GetMetricsEventSource")
def omit_metrics_source() -> object:
    """Return NULL instead of the metrics event source, whose assembly CoreLib would load by name.

    In a binary, the first .NET Meter instance creates the event source.
    """
    return NULL


@substitute_function(prepare_call)
@inline
def skip_call_preparation(target: int) -> None:
    """Leave the call target `target` unchanged, since a binary has no stubs."""
