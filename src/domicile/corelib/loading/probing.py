"""Finds an assembly that the default context does not list, in PLATFORM_RESOURCE_ROOTS and APP_PATHS."""

from typing import cast

from domicile.corelib.reflection.assemblies import NameParts
from domicile.native.declarations import c_function, native
from domicile.native.primitives import I32, NULL, Items, external, get_char_pointer, get_data_pointer, keep_alive
from domicile.runtime.domain import domain
from domicile.runtime.text import create_string_from_utf16, encode_c_string

_SLASH, _DOT = ord("/"), ord(".")
_EXISTS = 0


@c_function
def access(path: bytes, mode: I32) -> I32:
    external()


@native
def _is_file_name(name: str) -> bool:
    """Return whether `name` is a plain file name, with no slash and no leading dot.

    The program supplies `name`, so this check prevents path traversal out of a probed directory.
    """
    for index in range(len(name)):
        if get_char_pointer(name)[index] == _SLASH:
            return False
    return len(name) == 0 or get_char_pointer(name)[0] != _DOT


@native
def _find_file(directories: Items[str], relative_path: str) -> str:
    for directory in directories:
        path = f"{directory}/{relative_path}"
        encoded_path = encode_c_string(path)
        exists = not access(cast(bytes, get_data_pointer(encoded_path)), _EXISTS)
        keep_alive(encoded_path)
        if exists:
            return path
    return cast(str, NULL)


@native
def find_assembly_file(requested: NameParts) -> str:
    """Return the path of the file for the assembly `requested`, or NULL."""
    program, name, culture = (
        domain.program,
        create_string_from_utf16(requested.name),
        create_string_from_utf16(requested.culture),
    )
    directories = program.satellite_directories if len(culture) else program.app_paths
    if not len(directories) or not _is_file_name(name) or not _is_file_name(culture):
        return cast(str, NULL)
    return _find_file(directories, f"{culture}/{name}.dll" if len(culture) else f"{name}.dll")
