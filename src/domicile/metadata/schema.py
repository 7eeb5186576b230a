"""The schema of the metadata tables of assemblies (ECMA-335 II.22) and portable PDBs.

A row is a named tuple of decoded columns: heap indexes become their content, and table indexes become tokens.
"""

from collections.abc import Mapping
from enum import Enum, IntEnum, auto
from typing import Annotated, Any, NamedTuple


class Table(IntEnum):
    """The metadata table numbers, which form the most significant byte of a token."""

    MODULE = 0x00
    TYPE_REF = 0x01
    TYPE_DEF = 0x02
    FIELD_PTR = 0x03
    FIELD = 0x04
    METHOD_PTR = 0x05
    METHOD_DEF = 0x06
    PARAM_PTR = 0x07
    PARAM = 0x08
    INTERFACE_IMPL = 0x09
    MEMBER_REF = 0x0A
    CONSTANT = 0x0B
    CUSTOM_ATTRIBUTE = 0x0C
    FIELD_MARSHAL = 0x0D
    DECL_SECURITY = 0x0E
    CLASS_LAYOUT = 0x0F
    FIELD_LAYOUT = 0x10
    STAND_ALONE_SIG = 0x11
    EVENT_MAP = 0x12
    EVENT_PTR = 0x13
    EVENT = 0x14
    PROPERTY_MAP = 0x15
    PROPERTY_PTR = 0x16
    PROPERTY = 0x17
    METHOD_SEMANTICS = 0x18
    METHOD_IMPL = 0x19
    MODULE_REF = 0x1A
    TYPE_SPEC = 0x1B
    IMPL_MAP = 0x1C
    FIELD_RVA = 0x1D
    ENC_LOG = 0x1E
    ENC_MAP = 0x1F
    ASSEMBLY = 0x20
    ASSEMBLY_PROCESSOR = 0x21
    ASSEMBLY_OS = 0x22
    ASSEMBLY_REF = 0x23
    ASSEMBLY_REF_PROCESSOR = 0x24
    ASSEMBLY_REF_OS = 0x25
    FILE = 0x26
    EXPORTED_TYPE = 0x27
    MANIFEST_RESOURCE = 0x28
    NESTED_CLASS = 0x29
    GENERIC_PARAM = 0x2A
    METHOD_SPEC = 0x2B
    GENERIC_PARAM_CONSTRAINT = 0x2C
    DOCUMENT = 0x30
    METHOD_DEBUG_INFORMATION = 0x31
    LOCAL_SCOPE = 0x32
    LOCAL_VARIABLE = 0x33
    LOCAL_CONSTANT = 0x34
    IMPORT_SCOPE = 0x35
    STATE_MACHINE_METHOD = 0x36
    CUSTOM_DEBUG_INFORMATION = 0x37
    USER_STRING = 0x70


def table_of(token: int) -> int:
    return token >> 24


def row_of(token: int) -> int:
    """Return the 1-based row number of `token`, or 0 for a nil token."""
    return token & 0xFFFFFF


def make_token(table: int, row: int) -> int:
    return table << 24 | row


# The first row of these tables is the module itself, its assembly, and `<Module>`, which owns the global members.
THIS_MODULE, THIS_ASSEMBLY = make_token(Table.MODULE, 1), make_token(Table.ASSEMBLY, 1)
GLOBAL_TYPE = make_token(Table.TYPE_DEF, 1)


class ColumnKind(Enum):
    """The kind of a column that is not a table index."""

    U16 = auto()
    U32 = auto()
    STRING = auto()
    GUID = auto()
    BLOB = auto()


class CodedIndex(NamedTuple):
    """An index into one of several tables (II.24.2.6). With one table it is a simple index."""

    tables: tuple[int | None, ...]

    @property
    def tag_bits(self) -> int:
        return (len(self.tables) - 1).bit_length()

    def encode_token(self, token: int) -> int:
        return row_of(token) << self.tag_bits | self.tables.index(token >> 24)


def _make_coded_index(*tables: Table | None) -> CodedIndex:
    return CodedIndex(tables)


T = Table
_HAS_CUSTOM_ATTRIBUTE = (
    *(T.METHOD_DEF, T.FIELD, T.TYPE_REF, T.TYPE_DEF, T.PARAM, T.INTERFACE_IMPL, T.MEMBER_REF, T.MODULE),
    *(T.DECL_SECURITY, T.PROPERTY, T.EVENT, T.STAND_ALONE_SIG, T.MODULE_REF, T.TYPE_SPEC, T.ASSEMBLY, T.ASSEMBLY_REF),
    *(T.FILE, T.EXPORTED_TYPE, T.MANIFEST_RESOURCE, T.GENERIC_PARAM, T.GENERIC_PARAM_CONSTRAINT, T.METHOD_SPEC),
)
_HAS_CUSTOM_DEBUG_INFORMATION = (
    *_HAS_CUSTOM_ATTRIBUTE,
    T.DOCUMENT,
    T.LOCAL_SCOPE,
    T.LOCAL_VARIABLE,
    T.LOCAL_CONSTANT,
    T.IMPORT_SCOPE,
)

U16 = Annotated[int, ColumnKind.U16]
U32 = Annotated[int, ColumnKind.U32]
String = Annotated[str, ColumnKind.STRING]
Guid = Annotated[bytes, ColumnKind.GUID]
Blob = Annotated[bytes, ColumnKind.BLOB]
TypeDefIndex = Annotated[int, _make_coded_index(T.TYPE_DEF)]
FieldIndex = Annotated[int, _make_coded_index(T.FIELD)]
MethodDefIndex = Annotated[int, _make_coded_index(T.METHOD_DEF)]
AssemblyRefIndex = Annotated[int, _make_coded_index(T.ASSEMBLY_REF)]
ImportScopeIndex = Annotated[int, _make_coded_index(T.IMPORT_SCOPE)]
TypeDefOrRef = Annotated[int, _make_coded_index(T.TYPE_DEF, T.TYPE_REF, T.TYPE_SPEC)]
MethodDefOrRef = Annotated[int, _make_coded_index(T.METHOD_DEF, T.MEMBER_REF)]
Implementation = Annotated[int, _make_coded_index(T.FILE, T.ASSEMBLY_REF, T.EXPORTED_TYPE)]


class ModuleRow(NamedTuple):
    generation: U16
    name: String
    mvid: Guid
    enc_id: Guid
    enc_base_id: Guid


class TypeRefRow(NamedTuple):
    resolution_scope: Annotated[int, _make_coded_index(T.MODULE, T.MODULE_REF, T.ASSEMBLY_REF, T.TYPE_REF)]
    name: String
    namespace: String


class TypeDefRow(NamedTuple):
    flags: U32
    name: String
    namespace: String
    extends: TypeDefOrRef
    field_list: FieldIndex
    method_list: MethodDefIndex


class FieldRow(NamedTuple):
    flags: U16
    name: String
    signature: Blob


class MethodDefRow(NamedTuple):
    rva: U32
    impl_flags: U16
    flags: U16
    name: String
    signature: Blob
    param_list: Annotated[int, _make_coded_index(T.PARAM)]


class ParamRow(NamedTuple):
    flags: U16
    sequence: U16
    name: String


class InterfaceImplRow(NamedTuple):
    owner: TypeDefIndex
    interface: TypeDefOrRef


class MemberRefRow(NamedTuple):
    parent: Annotated[int, _make_coded_index(T.TYPE_DEF, T.TYPE_REF, T.MODULE_REF, T.METHOD_DEF, T.TYPE_SPEC)]
    name: String
    signature: Blob


class ConstantRow(NamedTuple):
    type: U16
    parent: Annotated[int, _make_coded_index(T.FIELD, T.PARAM, T.PROPERTY)]
    value: Blob


class CustomAttributeRow(NamedTuple):
    parent: Annotated[int, _make_coded_index(*_HAS_CUSTOM_ATTRIBUTE)]
    constructor: Annotated[int, _make_coded_index(None, None, T.METHOD_DEF, T.MEMBER_REF, None)]
    value: Blob


class FieldMarshalRow(NamedTuple):
    parent: Annotated[int, _make_coded_index(T.FIELD, T.PARAM)]
    native_type: Blob


class DeclSecurityRow(NamedTuple):
    action: U16
    parent: Annotated[int, _make_coded_index(T.TYPE_DEF, T.METHOD_DEF, T.ASSEMBLY)]
    permission_set: Blob


class ClassLayoutRow(NamedTuple):
    packing_size: U16
    class_size: U32
    parent: TypeDefIndex


class FieldLayoutRow(NamedTuple):
    offset: U32
    field: FieldIndex


class StandAloneSigRow(NamedTuple):
    signature: Blob


class EventMapRow(NamedTuple):
    parent: TypeDefIndex
    event_list: Annotated[int, _make_coded_index(T.EVENT)]


class EventRow(NamedTuple):
    flags: U16
    name: String
    event_type: TypeDefOrRef


class PropertyMapRow(NamedTuple):
    parent: TypeDefIndex
    property_list: Annotated[int, _make_coded_index(T.PROPERTY)]


class PropertyRow(NamedTuple):
    flags: U16
    name: String
    signature: Blob


class MethodSemanticsRow(NamedTuple):
    semantics: U16
    method: MethodDefIndex
    association: Annotated[int, _make_coded_index(T.EVENT, T.PROPERTY)]


class MethodImplRow(NamedTuple):
    owner: TypeDefIndex
    body: MethodDefOrRef
    declaration: MethodDefOrRef


class ModuleRefRow(NamedTuple):
    name: String


class TypeSpecRow(NamedTuple):
    signature: Blob


class ImplMapRow(NamedTuple):
    flags: U16
    member: Annotated[int, _make_coded_index(T.FIELD, T.METHOD_DEF)]
    import_name: String
    import_scope: Annotated[int, _make_coded_index(T.MODULE_REF)]


class FieldRvaRow(NamedTuple):
    rva: U32
    field: FieldIndex


class EncLogRow(NamedTuple):
    token: U32
    operation: U32


class EncMapRow(NamedTuple):
    token: U32


class AssemblyRow(NamedTuple):
    hash_algorithm: U32
    major: U16
    minor: U16
    build: U16
    revision: U16
    flags: U32
    public_key: Blob
    name: String
    culture: String


class AssemblyProcessorRow(NamedTuple):
    processor: U32


class AssemblyOsRow(NamedTuple):
    platform: U32
    major: U32
    minor: U32


class AssemblyRefRow(NamedTuple):
    major: U16
    minor: U16
    build: U16
    revision: U16
    flags: U32
    public_key_or_token: Blob
    name: String
    culture: String
    hash_value: Blob


class AssemblyRefProcessorRow(NamedTuple):
    processor: U32
    assembly_ref: AssemblyRefIndex


class AssemblyRefOsRow(NamedTuple):
    platform: U32
    major: U32
    minor: U32
    assembly_ref: AssemblyRefIndex


class FileRow(NamedTuple):
    flags: U32
    name: String
    hash_value: Blob


class ExportedTypeRow(NamedTuple):
    flags: U32
    type_def_id: U32
    name: String
    namespace: String
    implementation: Implementation


class ManifestResourceRow(NamedTuple):
    offset: U32
    flags: U32
    name: String
    implementation: Implementation


class NestedClassRow(NamedTuple):
    nested: TypeDefIndex
    enclosing: TypeDefIndex


class GenericParamRow(NamedTuple):
    number: U16
    flags: U16
    owner: Annotated[int, _make_coded_index(T.TYPE_DEF, T.METHOD_DEF)]
    name: String


class MethodSpecRow(NamedTuple):
    method: MethodDefOrRef
    instantiation: Blob


class GenericParamConstraintRow(NamedTuple):
    owner: Annotated[int, _make_coded_index(T.GENERIC_PARAM)]
    constraint: TypeDefOrRef


class DocumentRow(NamedTuple):
    name: Blob
    hash_algorithm: Guid
    hash_value: Blob
    language: Guid


class MethodDebugInformationRow(NamedTuple):
    document: Annotated[int, _make_coded_index(T.DOCUMENT)]
    sequence_points: Blob


class LocalScopeRow(NamedTuple):
    method: MethodDefIndex
    import_scope: ImportScopeIndex
    variable_list: Annotated[int, _make_coded_index(T.LOCAL_VARIABLE)]
    constant_list: Annotated[int, _make_coded_index(T.LOCAL_CONSTANT)]
    start_offset: U32
    length: U32


class LocalVariableRow(NamedTuple):
    attributes: U16
    number: U16
    name: String


class LocalConstantRow(NamedTuple):
    name: String
    signature: Blob


class ImportScopeRow(NamedTuple):
    parent: ImportScopeIndex
    imports: Blob


class StateMachineMethodRow(NamedTuple):
    move_next: MethodDefIndex
    kickoff: MethodDefIndex


class CustomDebugInformationRow(NamedTuple):
    parent: Annotated[int, _make_coded_index(*_HAS_CUSTOM_DEBUG_INFORMATION)]
    kind: Guid
    value: Blob


ROW_TYPES: dict[Table, Any] = {
    T.MODULE: ModuleRow,
    T.TYPE_REF: TypeRefRow,
    T.TYPE_DEF: TypeDefRow,
    T.FIELD: FieldRow,
    T.METHOD_DEF: MethodDefRow,
    T.PARAM: ParamRow,
    T.INTERFACE_IMPL: InterfaceImplRow,
    T.MEMBER_REF: MemberRefRow,
    T.CONSTANT: ConstantRow,
    T.CUSTOM_ATTRIBUTE: CustomAttributeRow,
    T.FIELD_MARSHAL: FieldMarshalRow,
    T.DECL_SECURITY: DeclSecurityRow,
    T.CLASS_LAYOUT: ClassLayoutRow,
    T.FIELD_LAYOUT: FieldLayoutRow,
    T.STAND_ALONE_SIG: StandAloneSigRow,
    T.EVENT_MAP: EventMapRow,
    T.EVENT: EventRow,
    T.PROPERTY_MAP: PropertyMapRow,
    T.PROPERTY: PropertyRow,
    T.METHOD_SEMANTICS: MethodSemanticsRow,
    T.METHOD_IMPL: MethodImplRow,
    T.MODULE_REF: ModuleRefRow,
    T.TYPE_SPEC: TypeSpecRow,
    T.IMPL_MAP: ImplMapRow,
    T.FIELD_RVA: FieldRvaRow,
    T.ENC_LOG: EncLogRow,
    T.ENC_MAP: EncMapRow,
    T.ASSEMBLY: AssemblyRow,
    T.ASSEMBLY_PROCESSOR: AssemblyProcessorRow,
    T.ASSEMBLY_OS: AssemblyOsRow,
    T.ASSEMBLY_REF: AssemblyRefRow,
    T.ASSEMBLY_REF_PROCESSOR: AssemblyRefProcessorRow,
    T.ASSEMBLY_REF_OS: AssemblyRefOsRow,
    T.FILE: FileRow,
    T.EXPORTED_TYPE: ExportedTypeRow,
    T.MANIFEST_RESOURCE: ManifestResourceRow,
    T.NESTED_CLASS: NestedClassRow,
    T.GENERIC_PARAM: GenericParamRow,
    T.METHOD_SPEC: MethodSpecRow,
    T.GENERIC_PARAM_CONSTRAINT: GenericParamConstraintRow,
    T.DOCUMENT: DocumentRow,
    T.METHOD_DEBUG_INFORMATION: MethodDebugInformationRow,
    T.LOCAL_SCOPE: LocalScopeRow,
    T.LOCAL_VARIABLE: LocalVariableRow,
    T.LOCAL_CONSTANT: LocalConstantRow,
    T.IMPORT_SCOPE: ImportScopeRow,
    T.STATE_MACHINE_METHOD: StateMachineMethodRow,
    T.CUSTOM_DEBUG_INFORMATION: CustomDebugInformationRow,
}

# The sort orders that II.22 requires. A table precedes those that reference it, since sorting renumbers its rows.
SORT_KEYS = {
    T.INTERFACE_IMPL: ("owner",),
    T.DECL_SECURITY: ("parent",),
    T.GENERIC_PARAM: ("owner", "number"),
    T.GENERIC_PARAM_CONSTRAINT: ("owner",),
    T.CUSTOM_ATTRIBUTE: ("parent",),
    T.CONSTANT: ("parent",),
    T.FIELD_MARSHAL: ("parent",),
    T.CLASS_LAYOUT: ("parent",),
    T.FIELD_LAYOUT: ("field",),
    T.METHOD_SEMANTICS: ("association",),
    T.METHOD_IMPL: ("owner",),
    T.IMPL_MAP: ("member",),
    T.FIELD_RVA: ("field",),
    T.NESTED_CLASS: ("nested",),
    T.LOCAL_SCOPE: ("method", "start_offset"),
    T.STATE_MACHINE_METHOD: ("move_next",),
    T.CUSTOM_DEBUG_INFORMATION: ("parent",),
}
WIDE_HEAP_FLAGS = {ColumnKind.STRING: 1, ColumnKind.GUID: 2, ColumnKind.BLOB: 4}


def get_column_format(column: ColumnKind | CodedIndex, counts: Mapping[int, int], heap_flags: int) -> str:
    """Return the `struct` code of `column`, whose width depends on the row `counts` and `heap_flags` (II.24.2.6)."""
    if isinstance(column, CodedIndex):
        max_row_count = max(counts.get(table, 0) for table in column.tables if table is not None)
        return "I" if max_row_count >> (16 - column.tag_bits) else "H"
    return "I" if column is ColumnKind.U32 or heap_flags & WIDE_HEAP_FLAGS.get(column, 0) else "H"


def get_columns(table: Table) -> list[ColumnKind | CodedIndex]:
    return [column.__metadata__[0] for column in ROW_TYPES[table].__annotations__.values()]
