"""The module of an `AssemblyBuilder`, which is extended while its finished types are in use."""

import hashlib
from typing import Any
lazy from collections.abc import Sequence

from domicile.metadata import schema
from domicile.metadata.flags import HASH_SHA1
from domicile.metadata.in_memory import InMemoryFile
from domicile.metadata.schema import GLOBAL_TYPE, Table, table_of
from domicile.typesystem.errors import LoadError
from domicile.typesystem.members import ArrayMethod, Field, GenericContext, Method
from domicile.typesystem.modules import Module
lazy from domicile.typesystem.load_contexts import LoadContext

_MODULE_NAME = "RefEmit_InMemoryManifestModule"

Change = tuple[Any, ...]  # The name of a `BuilderModule` method, followed by its arguments.


def create_manifest_row(name: str) -> schema.AssemblyRow:
    return schema.AssemblyRow(HASH_SHA1, 0, 0, 0, 0, 0, b"", name, "")


def _replace_lone_surrogates(value: Any) -> Any:
    """Replace lone surrogates in `value` if it is a string, since metadata names are UTF-8."""
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value


class UnfinishedType(LoadError):
    def __init__(self, module: Module, token: int) -> None:
        super().__init__(f"Could not load type '{module.file.full_name(token)}' from assembly '{module}'.")
        self.module = module
        self.token = token


class _BuilderFile(InMemoryFile):
    """The metadata of a `BuilderModule`.

    An unfinished type can be referenced, but listing its members raises an exception.
    """

    def __init__(self, module: BuilderModule) -> None:
        super().__init__()
        self._module = module

    def methods_of(self, type_token: int) -> Sequence[int]:
        self._module.require_finished(type_token)
        return () if type_token in self._module.unfinished else super().methods_of(type_token)

    def fields_of(self, type_token: int) -> Sequence[int]:
        self._module.require_finished(type_token)
        return () if type_token in self._module.unfinished else super().fields_of(type_token)


class BuilderModule(Module):
    """A mutable module. Every change is appended to `journal`, which another process replays to build a copy."""

    file: InMemoryFile
    is_emitted = True

    def __init__(self, load_context: LoadContext, module_id: str) -> None:
        super().__init__(load_context, _BuilderFile(self), module_id, is_framework=False)
        self.journal: list[Change] = []
        self.fingerprint = b""
        self.referenced_module_ids: dict[str, int] = {}  # The AssemblyRef token of each module id.
        self.unfinished: set[int] = set()

    @property
    def is_complete(self) -> bool:
        members = self.file.tables.members
        has_globals = members[GLOBAL_TYPE, Table.METHOD_DEF] or members[GLOBAL_TYPE, Table.FIELD]
        return not self.unfinished or (self.unfinished == {GLOBAL_TYPE} and not has_globals)

    def initialize_tables(self, manifest: schema.AssemblyRow) -> None:
        identity = hashlib.sha256(ascii((self.module_id, manifest)).encode()).digest()[:16]
        self.add_row(schema.ModuleRow(0, _MODULE_NAME, identity, bytes(16), bytes(16)))
        self.add_row(manifest)
        self.set_trust(self.is_trusted)
        self.add_row(schema.TypeDefRow(0, "<Module>", "", 0, 0, 0))

    def replay_journal(self, journal: list[Change]) -> None:
        for name, *arguments in journal[len(self.journal) :]:
            getattr(self, name)(*arguments)

    def _record_change(self, *change: Any) -> None:
        self.journal.append(change)
        self.fingerprint = hashlib.sha256(self.fingerprint + ascii(change).encode()).digest()

    def add_row(self, row: tuple[Any, ...], owner: int = 0) -> int:
        row = type(row)(*map(_replace_lone_surrogates, row))
        self._record_change("add_row", row, owner)
        token = self.file.tables.add_row(row, owner)
        if isinstance(row, schema.TypeDefRow):
            self.unfinished.add(token)
        elif isinstance(row, schema.GenericParamRow):
            self._parameters.pop(row.owner, None)
            self._reload_type(row.owner)
        elif isinstance(row, schema.CustomAttributeRow):
            self.file.invalidate_attribute_caches()
        return token

    def update_row(self, token: int, columns: dict[str, Any]) -> None:
        columns = {name: _replace_lone_surrogates(value) for name, value in columns.items()}
        self._record_change("update_row", token, columns)
        self.file.tables.get_table(token).update_row(token, columns)
        if table_of(token) == Table.GENERIC_PARAM:
            row = self.tables[schema.GenericParamRow][token]
            self.get_generic_parameters(row.owner)[row.number].row = row

    def set_trust(self, is_trusted: bool) -> None:
        self._record_change("set_trust", is_trusted)
        self.is_trusted = is_trusted

    def add_string(self, text: str) -> int:
        self._record_change("add_string", text)
        return self.file.tables.add_string(text)

    def add_data(self, content: bytes) -> int:
        self._record_change("add_data", content)
        return self.file.pe.append_content(content)

    def bind_reference(self, token: int, module_id: str) -> None:
        """Bind the AssemblyRef `token` to the assembly `module_id`, bypassing binding by name."""
        self._record_change("bind_reference", token, module_id)
        self.referenced_module_ids[module_id] = token
        vars(self.file).pop("references", None)

    def finish_type(self, token: int) -> None:
        self._record_change("finish_type", token)
        self.unfinished.discard(token)
        self._reload_type(token)

    def _reload_type(self, token: int) -> None:
        if token in self._definitions:
            self._definitions[token].reload()

    def require_finished(self, token: int) -> None:
        if token in self.unfinished and token != GLOBAL_TYPE:
            raise UnfinishedType(self, token)

    @property
    def top_level_types(self) -> dict[tuple[str, str], int]:
        nested = set(self.tables[schema.NestedClassRow].column("nested"))
        rows = self.tables[schema.TypeDefRow].items()
        return {(row.namespace, row.name): token for token, row in rows if token not in nested}

    def resolve_assembly_reference(self, token: int) -> Module:
        return self.system.get_module(
            next(
                module_id
                for module_id, reference_token in self.referenced_module_ids.items()
                if reference_token == token
            )
        )

    def _load_member(self, token: int, context: GenericContext) -> Method | ArrayMethod | Field:
        if table_of(token) in (Table.METHOD_DEF, Table.FIELD) and self.file.owner_of(token) in self.unfinished:
            raise UnfinishedType(self, self.file.owner_of(token))
        return super()._load_member(token, context)
