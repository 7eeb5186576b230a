"""Writes a complete dependency graph as an object file: the code with its map, the data, and the query tables."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

from domicile.aot.output.layout import ObjectLayout, SectionLocation
from domicile.aot.output.stack_frame_names import format_frame_name
from domicile.aot.reachability.dependency_graph import NATIVE_KINDS, DependencyGraph
from domicile.aot.reachability.query_rules import DEFAULT_RESULTS
from domicile.aot.runtime import initializer
from domicile.aot.runtime.query_tables import ParameterKind, QueryTable
from domicile.engine.debugging.methods import CompiledMethod, build_debug_sections
from domicile.engine.units.data import build_result_unit
from domicile.linker.data import Record, build_data_unit
from domicile.linker.debug_maps import DebugMap
from domicile.linker.dwarf import build_frame_section
from domicile.linker.elf_reader import ALLOCATED, WRITABLE
from domicile.linker.elf_writer import INITIALIZER_ARRAY, Definition, Reference, Section, build_relocatable_object
from domicile.linker.units import Area, Unit
from domicile.linker.x86_64 import R_X86_64_64
from domicile.native import types as nt
from domicile.native.context import CodeRange, RegionHeader
from domicile.native.declarations import REGISTRY, get_declaration, get_qualified_name
from domicile.native.objects import TYPE_DESC_TAG, Entry, TypeHandle
from domicile.native.primitives import WORD_BYTES
from domicile.native.symbols import (
    Symbol,
    SymbolKind,
    get_native_symbol,
    get_symbol_key,
    get_symbol_kind,
    has_method_table,
    parse_query_key,
)
from domicile.runtime.casts import get_display_name
from domicile.typesystem.members import Method

BINARY = SymbolKind.STATE + get_qualified_name(initializer.Binary)
ON_LOAD = get_native_symbol(get_declaration(initializer.initialize_binary)).name

_POINTERS, _REGION = (
    SymbolKind.STATE + get_qualified_name(struct) for struct in (initializer.RelativePointerTable, RegionHeader)
)
_FIRST_INITIALIZERS = ".init_array.00101"  # Runs before the host's initializers, which may call an export.
_UNALIGNED_KINDS = (SymbolKind.QUERY_RESULT, SymbolKind.LITERAL, SymbolKind.BYTES, SymbolKind.FAILURE, SymbolKind.TYPE)
_INT32_RANGE = range(-(1 << 31), 1 << 31)


def get_default_result_symbol(query_name: str) -> str:
    return SymbolKind.STATE + f"otherwise {query_name}"


def build_default_result_units() -> dict[str, Unit]:
    return {
        get_default_result_symbol(query_name): build_result_unit(query_name, value)
        for query_name, value in DEFAULT_RESULTS.items()
    }


class _ObjectWriter:
    def __init__(self, graph: DependencyGraph) -> None:
        self.graph = graph
        self.layout = ObjectLayout()
        self.definitions: list[Definition] = []
        self.code: list[tuple[str, Unit, SectionLocation]] = []
        self._name_offsets: dict[bytes, int] = {}
        self._query_results: dict[str, list[tuple[list[int | str], str]]] = defaultdict(list)

    def _get_location_symbol(self, location: SectionLocation) -> Symbol:
        self.layout.locations[SymbolKind.STATE + location.section.name] = SectionLocation(location.section, 0)
        return Symbol(SymbolKind.STATE + location.section.name, location.offset)

    def _list_units(self, area: Area) -> list[tuple[str, Unit]]:
        special_symbols = (_POINTERS, _REGION, BINARY)
        return [
            (name, unit)
            for name, unit in self.graph.units.items()
            if unit.area == area and get_symbol_kind(name) != SymbolKind.QUERY and name not in special_symbols
        ]

    def lay_out_units(self) -> None:
        layout = self.layout
        layout.add_unit(BINARY, self.graph.units[BINARY])
        for section in (layout.text, layout.zeroed):  # In a query table, offset 0 represents NULL.
            layout.append_bytes(section, b"")
        code = self.code = [(name, unit, layout.add_unit(name, unit)) for name, unit in self._list_units(Area.CODE)]
        code_end = layout.get_section_end(layout.text)
        for name, unit in self._list_units(Area.ROOTS):
            layout.add_unit(name, unit)
        roots_end = layout.append_bytes(layout.zeroed, b"")
        for name, unit in self._list_units(Area.ZEROED):
            layout.add_unit(name, unit)
        text = self._get_location_symbol(SectionLocation(layout.text, 0))
        header = Record(
            RegionHeader,
            base=text,
            stubs=text,
            code_end=self._get_location_symbol(code_end),
            code_map=self._get_location_symbol(self._write_code_map(code)),
            code_count=len(code),
            roots=self._get_location_symbol(SectionLocation(layout.zeroed, 0)),
            roots_end=self._get_location_symbol(roots_end),
        )
        layout.add_unit(_REGION, build_data_unit(header))
        self._lay_out_data()
        for name in self.graph.units:
            if get_symbol_kind(name) == SymbolKind.QUERY:
                layout.add_unit(name, build_data_unit(self._build_query_table(get_symbol_key(name))))
        layout.apply_relocations(self.graph.fallbacks, _POINTERS)

    def _lay_out_data(self) -> None:
        """Lay out the data units, starting with the units that contain pointers.

        Loading the binary dirties every page that contains a pointer.
        """
        layout = self.layout
        names_by_unit: dict[Unit, str] = {}
        for name, unit in sorted(self._list_units(Area.DATA), key=lambda pair: not pair[1].relocations):
            if get_symbol_kind(name) == SymbolKind.QUERY_RESULT:
                query_name, arguments = parse_query_key(get_symbol_key(name))
                self._query_results[query_name].append((arguments, name))
                if unit in names_by_unit:
                    layout.locations[name] = layout.locations[names_by_unit[unit]]
                    continue
                names_by_unit[unit] = name
            layout.add_unit(
                name, unit._replace(alignment=WORD_BYTES) if get_symbol_kind(name) in _UNALIGNED_KINDS else unit
            )

    def _write_code_map(self, code: list[tuple[str, Unit, SectionLocation]]) -> SectionLocation:
        ranges = []
        for name, unit, start in code:
            entry = start.offset + unit.entry
            self.definitions.append(
                Definition(unit.display_name or get_symbol_key(name), start.section, entry, unit.size - unit.entry)
            )
            fields = {
                "start": start.offset,
                "stub": entry * (get_symbol_kind(name) == SymbolKind.METHOD),
                "display_name": self._intern_display_name(name),
            }
            ranges += [fields.get(field, 0) for field in nt.get_struct_layout(CodeRange).members]
        return self.layout.append_bytes(self.layout.text, array("I", ranges).tobytes())

    def _intern_display_name(self, name: str) -> int:
        """Intern the stack frame name of the symbol `name` in the text section, and return its offset.

        Generic instantiations share the frame name of their definition, and thunk frames are hidden.
        """
        frame = b"\0" + (
            self.graph.units[name].display_name.encode() if get_symbol_kind(name) in NATIVE_KINDS else b"thunk"
        )
        method = self.graph.resolve_entity(name) if get_symbol_kind(name) == SymbolKind.METHOD else None
        if isinstance(method, Method):
            provider = self.graph.compiler.provider
            key = provider.keys.compute_key(SymbolKind.METHOD + method.definition.key, "frame")
            if not (frame := provider.store.get_entry(key)):
                provider.store.put_entry(key, frame := format_frame_name(method))
        if frame not in self._name_offsets:
            self._name_offsets[frame] = (
                self.layout.append_bytes(self.layout.text, frame + b"\0", alignment=1).offset + 1
            )
        return self._name_offsets[frame]

    def create_debug_sections(self) -> list[Section]:
        text, methods, pieces = self.layout.text, [], []
        for name, unit, start in self.code:
            entry, end = start.offset + unit.entry, start.offset + unit.size
            pieces.append((entry, unit.content[unit.entry :]))
            if unit.debug:
                methods.append(CompiledMethod(self.graph.resolve_entity(name), entry, end, DebugMap(*unit.debug)))
        return [build_frame_section(text, pieces), *build_debug_sections(text, methods)]

    def _get_handle_location(self, name: str) -> SectionLocation:
        location = self.layout.locations[name]
        is_tagged = get_symbol_kind(name) == SymbolKind.TYPE and not has_method_table(self.graph.resolve_entity(name))
        return SectionLocation(location.section, location.offset + TYPE_DESC_TAG) if is_tagged else location

    def _build_query_table(self, query_name: str) -> Record:
        """Return the `QueryTable` of `query_name`.

        The handles in a column have the same kind, and are therefore in one section.
        """
        parameters = list(nt.get_prototype(REGISTRY.functions[query_name].function).parameters.values())
        origins: list[Symbol | None] = [None] * (len(parameters) + 1)
        rows = []
        for arguments, result_symbol in self._query_results[query_name]:
            row = []
            for column, word in enumerate([*arguments, result_symbol]):
                if isinstance(word, str):
                    section, word = self._get_handle_location(word)
                    origins[column] = origins[column] or self._get_location_symbol(SectionLocation(section, 0))
                row.append(word)
            rows.append(row)
        cells = list(chain.from_iterable(sorted(rows)))
        is_wide = min(cells, default=0) not in _INT32_RANGE or max(cells, default=0) not in _INT32_RANGE
        kinds = (
            [ParameterKind.NUMBER]
            if query_name == get_qualified_name(get_display_name)
            else list(map(_get_parameter_kind, parameters))
        )
        return Record(
            QueryTable,
            name=query_name.rpartition(".")[2].encode(),
            arity=len(parameters),
            parameters=kinds,
            origins=origins,
            rows=self._get_location_symbol(
                self.layout.append_bytes(self.layout.text, array("q" if is_wide else "i", cells).tobytes())
            ),
            count=len(rows),
            is_wide=is_wide,
            has_single_type_argument=kinds == [ParameterKind.TYPE],
            default_result=Symbol(get_default_result_symbol(query_name)) if query_name in DEFAULT_RESULTS else None,
        )


def _get_parameter_kind(parameter: nt.NativeType) -> int:
    if not isinstance(parameter, nt.StructAddress):
        return ParameterKind.NUMBER
    if issubclass(parameter.view, TypeHandle):
        return ParameterKind.TYPE
    return ParameterKind.ENTRY if parameter.view is Entry else ParameterKind.OTHER_HANDLE


def build_object_file(graph: DependencyGraph, exports: Mapping[str, str]) -> bytes:
    """Return the object file for `graph`. `exports` maps each C name to its symbol.

    All other symbols are local, so that one program can link any number of binaries.
    """
    linker = _ObjectWriter(graph)
    linker.lay_out_units()
    layout = linker.layout
    for c_name, name in exports.items():
        unit = graph.units[name]
        linker.definitions.append(Definition(c_name, *layout.locations[name], unit.size - unit.entry, is_global=True))
    initializers = Section(_FIRST_INITIALIZERS, ALLOCATED | WRITABLE, bytes(WORD_BYTES), INITIALIZER_ARRAY, alignment=8)
    initializers.references.append(Reference(0, R_X86_64_64, *layout.locations[ON_LOAD]))
    sections = [layout.text, layout.data, layout.zeroed, initializers, Section(".note.GNU-stack")]
    sections += linker.create_debug_sections() if graph.system.options.is_debugged else []
    return build_relocatable_object(sections, linker.definitions)
