"""`domicile cache`: shows the size of the code cache, or clears it."""

import contextlib
import os

from rich.filesize import decimal

from domicile.cli.arguments import ArgumentReader
from domicile.cli.parser import Parser
from domicile.errors import Error
from domicile.shim.directories import delete_path, ensure_cache_directory


def main(command_line: ArgumentReader) -> int:
    parser = Parser("cache")
    parser.add_argument("action", nargs="?", choices=["clear"], help="delete all compiled code")
    action = parser.parse_args(command_line.read_remaining()).action
    directory = ensure_cache_directory()
    size = decimal(_get_directory_size(directory))
    if action == "clear":
        _clear_directory(directory)
        print(f"Removed {size} from {directory}")
    else:
        print(f"{size} in {directory}")
    return 0


def _get_directory_size(directory: str) -> int:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # A running program may be replacing it.
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _clear_directory(directory: str) -> None:
    try:
        for name in os.listdir(directory):
            delete_path(os.path.join(directory, name))
    except OSError as error:
        raise Error(f"cannot clear {directory}: {error}") from error
