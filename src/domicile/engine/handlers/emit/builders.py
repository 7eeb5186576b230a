"""Handles the requests of assembly builders, and validates each type that a builder finishes."""

from domicile.corelib.emit import builders
from domicile.engine.driver import Engine
from domicile.engine.handler_registry import query_handler, request_handler
from domicile.engine.handlers.emit.module_editor import ModuleEditor
from domicile.engine.handlers.emit.serialization import DecodedMessage
from domicile.engine.handlers.reflection.types import load_type
from domicile.engine.units.data import resolve_symbol
from domicile.errors import BadImage, Error
from domicile.metadata import schema
from domicile.metadata.flags import AssemblyFlags
from domicile.native.symbols import Symbol, get_handle_symbol
from domicile.typesystem.builder_modules import BuilderModule, UnfinishedType, create_manifest_row
from domicile.typesystem.emitted import extract_module_ids
from domicile.typesystem.errors import LoadError
from domicile.typesystem.memo import memoized
from domicile.typesystem.trust import TrustLevel
from domicile.typesystem.types import Type
from domicile.typesystem.validation import require_loadable

_get_editor = memoized(ModuleEditor)


@request_handler(builders.create_assembly)
def _create_assembly(engine: Engine, message: int, binder: int, is_collectible: int) -> int:
    trust_level, *columns = DecodedMessage(engine, message).items
    row = schema.AssemblyRow(*columns)
    row = row._replace(
        hash_algorithm=row.hash_algorithm or create_manifest_row("").hash_algorithm,
        flags=row.flags & ~AssemblyFlags.PUBLIC_KEY,
    )
    parent_context = engine.arena_manager.get_binder_context(binder)
    context = engine.arena_manager.open_context(is_collectible=True) if is_collectible else parent_context
    context.is_trusted = parent_context.is_trusted
    module = engine.system.emitted.define_assembly(context)
    module.is_trusted &= trust_level == TrustLevel.TRUSTED
    module.initialize_tables(row)
    return engine.region.resolve_symbol(get_handle_symbol(module).name)


@request_handler(builders.edit_module)
def _edit_module(engine: Engine, module: int, message: int) -> int | None:
    operation, *items = DecodedMessage(engine, message).items
    arguments = [resolve_symbol(engine.system, item.name) if isinstance(item, Symbol) else item for item in items]
    builder_module = engine.resolve_handle(module)
    referenced_ids = extract_module_ids(*[item.name for item in items if isinstance(item, Symbol)])
    if not builder_module.load_context.is_collectible and engine.system.get_collectible_contexts(referenced_ids):
        return builders.EditError.COLLECTIBLE
    previous_count = len(builder_module.referenced_module_ids)
    try:
        token: int | None = getattr(_get_editor(builder_module), operation.decode())(*arguments)
    except Error as error:
        engine.provider.log_event("cannot emit:", error)
        return builders.EditError.FULL
    engine.arena_manager.add_dependencies(
        builder_module.load_context, list(builder_module.referenced_module_ids)[previous_count:]
    )
    return token


@query_handler(builders.query_unfinished_dependency)
def _find_unfinished_dependency(module: BuilderModule, token: int) -> str | None:
    try:
        _load_created_type(module, token)
    except LoadError as error:
        return module.file.full_name(error.token) if isinstance(error, UnfinishedType) else None
    return None


@query_handler(builders.query_created_type)
def _load_created_type(module: BuilderModule, token: int) -> Type:
    try:
        require_loadable(type_ := load_type(module.get_type_definition(token)))
    except BadImage as error:  # The type was emitted at run time, so there is no image to report as bad.
        raise LoadError(f"Could not load type '{module.file.full_name(token)}': {error}") from None
    return type_
