"""Precomputes query results, by applying the query rules to the dependency graph until both reach a fixed point."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from domicile.aot.reachability.dependency_graph import CODE_KINDS, IMPLEMENTATION_OF, DependencyGraph, Reason
from domicile.aot.reachability.metadata_levels import PROPAGATION_RULES, MetadataLevel
from domicile.aot.reachability.query_rules import DEFAULT_RESULTS, QUERY_RULES, QueryRule, get_default_rules
from domicile.aot.runtime.query_tables import get_entity_name
from domicile.corelib.loading import binding
from domicile.corelib.reflection import delegates, methods, objects, stack_traces
from domicile.corelib.reflection.delegates import BindingFlags
from domicile.engine.handler_registry import HANDLERS, UNCACHED_QUERIES, query_handler
from domicile.engine.units import data
from domicile.errors import BadImage
from domicile.linker.units import Unit
from domicile.metadata.flags import MethodAttributes
from domicile.native.context import CodeHeader
from domicile.native.declarations import REGISTRY, Linkage, get_qualified_name
from domicile.native.symbols import (
    Symbol,
    SymbolKind,
    get_handle_symbol,
    get_method_symbol,
    get_symbol_key,
    get_symbol_kind,
    parse_query_key,
)
from domicile.native.types import get_struct_layout
from domicile.runtime.casts import is_castable
from domicile.typesystem.casting import can_cast, is_variant
from domicile.typesystem.errors import LoadError
from domicile.typesystem.layout import get_layout
from domicile.typesystem.members import Method
from domicile.typesystem.modules import Module
from domicile.typesystem.types import VECTOR_INTERFACES, ArrayType, GenericParameter, NamedType, Type

_DEFAULT_RULE = QueryRule(MetadataLevel.NAMED, lambda _: ())
_MEMBER_HANDLES = (SymbolKind.METHOD_HANDLE, SymbolKind.FIELD_HANDLE)
_NAMED_IN_MISSES = (*_MEMBER_HANDLES, SymbolKind.MODULE_HANDLE, SymbolKind.TYPE_LIST)
_FRAME_LISTING_METHOD = "System.Diagnostics.StackFrameHelper", "InitializeSourceInfo"
_HEADER_BYTES = get_struct_layout(CodeHeader).size


@query_handler(get_entity_name)
def _format_entity_name(entity: object) -> bytes:
    text = f"[{','.join(map(str, entity))}]" if isinstance(entity, tuple) else str(entity)
    return text.encode(errors="replace")


class QueryPrecomputer:
    def __init__(self, graph: DependencyGraph, entry: Module) -> None:
        self.graph = graph
        self.entry = entry
        graph.observers.append(self._on_unit_added)
        self._members: dict[MetadataLevel, list[Any]] = {level: [] for level in MetadataLevel} | {
            MetadataLevel.CREATED: graph.instantiated_types
        }
        self._reasons: dict[tuple[MetadataLevel, Any], Reason] = {}
        self._cursors: dict[object, int] = defaultdict(int)  # Each consumer's position in the list that it reads.
        self._rules: dict[str, list[QueryRule]] = {}  # For the queries that reachable code can run.
        self._rules_by_result: dict[str, QueryRule] = {}
        self._methods: list[str] = []
        self._handles: list[str] = []
        self._lists_frames = False
        self._sources_by_family: dict[object, list[Type]] = defaultdict(list)
        self._targets_by_family: dict[object, list[Type]] = defaultdict(list)
        self._delegates: list[NamedType] = []

    def add_to_level(self, level: MetadataLevel, entity: Any, reason: Reason) -> None:
        if level is MetadataLevel.CREATED:
            self.graph.mark_type_instantiated(entity, reason.source)
            return
        for implied_level in range(MetadataLevel.NAMED, level + 1) if level <= MetadataLevel.KEPT else [level]:
            if (implied_level, entity) not in self._reasons:
                self._reasons[MetadataLevel(implied_level), entity] = reason
                self._members[MetadataLevel(implied_level)].append(entity)

    def add_recorded_result(self, result_symbol: str) -> None:
        """Add `result_symbol`, which a profile run requested, if a binary can contain it."""
        if not self.graph.compiler.provider.can_provide(result_symbol):
            return
        query_name = parse_query_key(get_symbol_key(result_symbol))[0]
        if query_name not in UNCACHED_QUERIES or query_name not in DEFAULT_RESULTS:
            creates = query_name == IMPLEMENTATION_OF or any(
                rule.instantiates for rule in QUERY_RULES.get(query_name, ())
            )
            self._add_result(
                result_symbol, Reason("", "the recorded run asked for it"), _DEFAULT_RULE._replace(instantiates=creates)
            )

    def run_to_fixed_point(self) -> None:
        graph, progress = self.graph, None
        while progress != (progress := (len(graph.reasons), len(self._reasons), len(graph.instantiated_types))):
            graph.process_jobs()
            self._propagate_levels()
            self._apply_rules()
            self._precompute_casts()
            self._precompute_stack_queries()
            self._bind_delegates()
            self._bind_assemblies()
            if graph.is_complete:
                self._add_miss_support()

    def _iterate_new_items(self, consumer: object, items: list[Any]) -> Iterator[Any]:
        while (index := self._cursors[consumer]) < len(items):
            self._cursors[consumer] += 1
            yield items[index]

    def _is_query_reachable(self, query: Callable[..., Any]) -> bool:
        return get_qualified_name(query) in self._rules

    def _on_unit_added(self, name: str, unit: Unit) -> None:
        graph, kind, key = self.graph, get_symbol_kind(name), get_symbol_key(name)
        if kind == SymbolKind.QUERY and (declaration := REGISTRY.functions[key]).linkage is Linkage.QUERY:
            has_rules = key in QUERY_RULES or key in DEFAULT_RESULTS
            self._rules[key] = QUERY_RULES.get(key, []) if has_rules else get_default_rules(declaration.function)
        elif kind == SymbolKind.MODULE_HANDLE:
            module = graph.resolve_entity(name)
            self.add_to_level(MetadataLevel.MODULES, module, Reason(name))
            if not module.is_framework:
                self.add_to_level(MetadataLevel.APPLICATION_MODULES, module, Reason(name))
        elif kind == SymbolKind.METHOD:
            self._methods.append(name)
        if kind in _NAMED_IN_MISSES:
            self._handles.append(name)
        if kind != SymbolKind.TYPE:
            self._scan_unit_references(name, unit)

    def _scan_unit_references(self, name: str, unit: Unit) -> None:
        graph, reason, is_code = self.graph, Reason(name), get_symbol_kind(name) in CODE_KINDS
        rule = self._rules_by_result.get(name, _DEFAULT_RULE)
        level = MetadataLevel.RELATED if graph.is_application_method(name) else rule.result_level
        if level is MetadataLevel.RELATED and not rule.instantiates and not graph.references_application(name):
            # Following the signatures of framework members would pull in the entire framework.
            level = MetadataLevel.NAMED
        call_sites_offset = (int.from_bytes(unit.content[:_HEADER_BYTES], "little") if is_code else 0) or unit.size
        for offset, _, target, _ in unit.relocations if call_sites_offset < unit.size else ():
            if offset >= call_sites_offset:
                self.add_to_level(MetadataLevel.INLINED, graph.resolve_entity(target), reason)
        if call_sites_offset < unit.size and get_symbol_kind(name) == SymbolKind.METHOD:
            self.add_to_level(MetadataLevel.COMPILED, graph.resolve_entity(name), reason)
        for target in dict.fromkeys(
            [relocation[2] for relocation in unit.relocations if relocation[0] < call_sites_offset]
        ):
            if get_symbol_kind(target) == SymbolKind.TYPE:
                type_ = graph.resolve_entity(target)
                is_application_type = is_code and isinstance(type_, NamedType) and not type_.module.is_framework
                self.add_to_level(MetadataLevel.KEPT if is_application_type else level, type_, reason)
                if rule.instantiates or get_symbol_kind(name) == SymbolKind.FAILURE:
                    self._mark_type_instantiated(type_, name)
            elif (
                get_symbol_kind(name) == SymbolKind.METHOD
                and get_symbol_kind(target) in _MEMBER_HANDLES
                and target not in unit.dispatched
            ):
                member = graph.resolve_entity(target)  # From an `ldtoken`.
                self.add_to_level(
                    MetadataLevel.INVOKED
                    if get_symbol_kind(target) == SymbolKind.METHOD_HANDLE
                    else MetadataLevel.ACCESSED,
                    member,
                    reason,
                )
                self.add_to_level(MetadataLevel.DESCRIBED, member.owner, reason)

    def _mark_type_instantiated(self, type_: Type, source: str) -> None:
        if isinstance(type_, NamedType) and not (type_.is_abstract or type_.is_byref_like or type_.is_void):
            self.graph.mark_type_instantiated(type_, source)

    def _propagate_levels(self) -> None:
        for rule in PROPAGATION_RULES:
            if not rule.query or self._is_query_reachable(rule.query):
                for entity in self._iterate_new_items(rule, self._members[rule.level]):
                    with suppress(LoadError, BadImage):  # The program gets the same error if it reaches that entity.
                        for level, other in rule.members(entity):
                            self.add_to_level(level, other, self._get_reason(rule.level, entity))

    def _get_reason(self, level: MetadataLevel, entity: Any) -> Reason:
        return self._reasons.get((level, entity)) or Reason(get_handle_symbol(entity).name)

    def _apply_rules(self) -> None:
        for query_name, rules in list(self._rules.items()):
            for rule in rules:
                for entity in self._iterate_new_items((query_name, rule), self._members[rule.level]):
                    with suppress(LoadError, BadImage):
                        for arguments in rule.arguments(entity):
                            self._precompute_query(query_name, arguments, self._get_reason(rule.level, entity), rule)

    def _precompute_query(
        self, query_name: str, arguments: Iterable[Any], reason: Reason, rule: QueryRule = _DEFAULT_RULE
    ) -> None:
        words: list[int | str] = []
        for argument in arguments:
            if argument is None or isinstance(argument, int):
                words.append(int(argument or 0))
            else:
                words.append((argument if isinstance(argument, Symbol) else get_handle_symbol(argument)).name)
                if type(argument) is tuple:  # The runtime builds a list of types one by one.
                    self._precompute_query(
                        get_qualified_name(objects.extend_type_list), (argument[:-1] or None, argument[-1]), reason
                    )
        self._add_result(data.get_result_symbol(query_name, words).name, reason, rule, words)

    def _add_result(self, name: str, reason: Reason, rule: QueryRule, words: list[int | str] | None = None) -> None:
        graph, previous_rule = self.graph, self._rules_by_result.get(name)
        if (
            previous_rule
            and previous_rule.result_level >= rule.result_level
            and previous_rule.instantiates >= rule.instantiates
        ):
            return
        self._rules_by_result[name] = rule
        graph.add_symbol(name, reason)
        if name in graph.units:
            self._scan_unit_references(name, graph.units[name])
        for word in parse_query_key(get_symbol_key(name))[1] if words is None else words:
            if isinstance(word, str):
                graph.add_symbol(word, Reason(name))
                if get_symbol_kind(word) == SymbolKind.TYPE:
                    self.add_to_level(MetadataLevel.NAMED, graph.resolve_entity(word), Reason(name))
                    if rule.instantiates:
                        self._mark_type_instantiated(graph.resolve_entity(word), name)

    def _precompute_casts(self) -> None:
        """Precompute every successful cast that cannot be evaluated from type descriptors alone.

        Any other cast query returns False.
        """
        query_name = get_qualified_name(is_castable)
        for type_ in (
            self._iterate_new_items(query_name, self._members[MetadataLevel.NAMED])
            if self._is_query_reachable(is_castable)
            else ()
        ):
            with suppress(LoadError, BadImage):
                self._targets_by_family[_get_variance_key(type_)].append(type_)
                pairs = [(source, type_) for source in self._sources_by_family[_get_variance_key(type_)]]
                for family in _get_supertype_keys(type_):
                    self._sources_by_family[family].append(type_)
                    pairs += [(type_, target) for target in self._targets_by_family[family]]
                for source, target in pairs:
                    if not _is_decided_by_descriptors(source, target) and can_cast(source, target):
                        self._precompute_query(
                            query_name, (source, target), self._get_reason(MetadataLevel.NAMED, type_)
                        )

    def _precompute_stack_queries(self) -> None:
        """Precompute the results of the queries that stack walks run.

        A caller lookup needs the metadata of few methods; only a `StackTrace` object needs the metadata of all methods.
        """
        graph, query_name = self.graph, get_qualified_name(methods.query_entry_method)
        if query_name not in self._rules:
            return
        is_invocation_frame = HANDLERS[get_qualified_name(stack_traces.is_invocation_frame)]
        for name in self._iterate_new_items(query_name, self._methods):
            method = graph.resolve_entity(name)
            if not isinstance(method, Method):
                continue
            self._lists_frames |= (method.owner.core_name, method.name) == _FRAME_LISTING_METHOD
            inspects_caller = method.row.flags & MethodAttributes.REQUIRE_SEC_OBJECT
            if graph.is_application_method(name) or inspects_caller or is_invocation_frame(method):
                self.add_to_level(MetadataLevel.COMPILED, method, Reason(name))
            if graph.is_application_method(name) and method.arguments:
                self.add_to_level(MetadataLevel.INVOKED, method, Reason(name))
        for name in self._iterate_new_items(_FRAME_LISTING_METHOD, self._methods) if self._lists_frames else ():
            self.add_to_level(MetadataLevel.COMPILED, graph.resolve_entity(name), Reason(name))
        for level in (MetadataLevel.COMPILED, MetadataLevel.INLINED) if self._lists_frames else ():
            for method in self._iterate_new_items((_FRAME_LISTING_METHOD, level), self._members[level]):
                self.add_to_level(MetadataLevel.LISTED, method, self._get_reason(level, method))
        for method in self._iterate_new_items(MetadataLevel.COMPILED, self._members[MetadataLevel.COMPILED]):
            for entry in (get_method_symbol(method), SymbolKind.UNBOXING.make_symbol(method.key)):
                if entry.name in graph.reasons:
                    self._precompute_query(query_name, [entry], Reason(entry.name))

    def _bind_delegates(self) -> None:
        """Precompute `CreateDelegate` for each delegate type that the application references.

        Each type is paired with each compatible kept method.
        """
        query_name = get_qualified_name(delegates.query_delegate_target)
        if query_name not in self._rules:
            return
        for type_ in self._iterate_new_items(query_name, self._members[MetadataLevel.RELATED]):
            if type_.is_delegate and not type_.is_open:
                self._delegates.append(type_)
        for type_ in self._delegates:
            for method in self._iterate_new_items((query_name, type_), self._members[MetadataLevel.INVOKED]):
                with suppress(LoadError, BadImage):
                    for arguments in _iterate_binding_arguments(type_, method):
                        if HANDLERS[query_name](*arguments):
                            self._precompute_query(
                                query_name, arguments, self._get_reason(MetadataLevel.INVOKED, method)
                            )

    def _bind_assemblies(self) -> None:
        query_name, context = get_qualified_name(binding.query_bindable_assembly), self.entry.system.default_context
        for module in (
            self._iterate_new_items(query_name, self._members[MetadataLevel.MODULES])
            if query_name in self._rules
            else ()
        ):
            index = list(context.paths).index(self.graph.system.get_assembly_name(module.module_id))
            self._precompute_query(query_name, (self.entry, index), self._get_reason(MetadataLevel.MODULES, module))

    def _add_miss_support(self) -> None:
        """Add the entity names and vtable fallbacks that report missing query results and omitted methods.

        This step runs last, since the analysis eventually marks most types as instantiated.
        """
        for name in self._iterate_new_items(get_entity_name, self._handles):
            self._precompute_query(get_qualified_name(get_entity_name), [Symbol(name)], Reason(name))
        for type_ in self._members[MetadataLevel.NAMED]:
            with suppress(LoadError, BadImage):
                self.graph.add_slot_fallbacks(type_)


def _get_variance_key(type_: Type) -> object:
    """Return a key that `type_` shares with every variant-compatible type, which avoids testing every pair."""
    if not isinstance(type_, NamedType):
        return type(type_), _get_argument_key(type_.item) if isinstance(type_, ArrayType) else None
    if not (is_variant(type_) or type_.name in VECTOR_INTERFACES):
        return type_
    return type_.definition, *map(_get_argument_key, type_.arguments)


def _get_argument_key(argument: Type) -> object:
    if argument.is_reference or isinstance(argument, GenericParameter):
        return None
    return get_layout(argument.underlying).size if argument.underlying.is_primitive else argument


def _get_supertype_keys(type_: Type) -> dict[object, None]:
    if not isinstance(type_, GenericParameter):
        return dict.fromkeys(map(_get_variance_key, (*type_.ancestry, *type_.interfaces, type_.system.object)))
    bounds = [*type_.constraints, type_.system.get_core_type("System.ValueType")]
    return dict.fromkeys(
        [_get_variance_key(type_), *[family for bound in bounds for family in _get_supertype_keys(bound)]]
    )


def _is_decided_by_descriptors(source: Type, target: Type) -> bool:
    """Return whether the runtime always evaluates the cast from `source` to `target` without a query."""
    are_closed = all(isinstance(type_, NamedType | ArrayType) and not type_.is_open for type_ in (source, target))
    if not are_closed or source.is_interface or target.is_nullable:
        return False
    may_vary = isinstance(source, ArrayType) or is_variant(target)
    return not may_vary or target in source.ancestry or target in source.interfaces


def _iterate_binding_arguments(delegate: NamedType, method: Any) -> Iterator[tuple[tuple[Type, ...], Method, int]]:
    if not isinstance(method, Method) or method.is_open or method.name.startswith("."):
        return
    extra_argument_count = len(method.argument_types) - len(delegate.get_method("Invoke").signature.parameters)
    if extra_argument_count == 0:
        yield (delegate,), method, BindingFlags.RELAXED | BindingFlags.OPEN_ONLY
        yield (delegate,), method, BindingFlags.RELAXED
    elif extra_argument_count == 1 and not method.is_static and not method.owner.is_abstract:
        yield (delegate, method.owner), method, BindingFlags.RELAXED
