"""Detects changes to files and directories from their metadata, without reading them.

A stamp includes the ctime, which cannot be set, so an edit that preserves size and mtime is still detected.
"""

import os
from stat import S_ISDIR

FileStamp = tuple[int, ...] | None  # None if the path does not exist.
InputStamps = list[tuple[str, FileStamp, list[str] | None]]  # Path, stamp, and a directory's tracked names.

_SECOND = 1_000_000_000
_CLOCK_RESOLUTION = _SECOND // 50
_LIBRARY_SUFFIXES = (".dll", ".exe", ".so")
_TRACKED_SUFFIXES = (*_LIBRARY_SUFFIXES, ".json")


def is_tracked_by_directory(file_name: str) -> bool:
    """Return whether `file_name` has a suffix for which adding or removing the file changes its directory's record."""
    return file_name.lower().endswith(_TRACKED_SUFFIXES)


def read_file_stamp(path: str) -> FileStamp:
    try:
        status = os.stat(path)
    except OSError, ValueError:  # A configuration file can contain an invalid path.
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_dev, status.st_mode


def is_stamp_stable(stamp: FileStamp, timestamp: int) -> bool:
    """Return whether any file change after `timestamp` would alter `stamp`.

    Changes within one clock tick produce identical stamps.
    """
    return not stamp or stamp[0] + (_CLOCK_RESOLUTION if stamp[0] % _SECOND else 2 * _SECOND) < timestamp


def _list_tracked_names(directory: str) -> list[str]:
    """Return the subdirectories, libraries and JSON files in `directory`. Other files, such as logs, are ignored."""
    try:
        with os.scandir(directory) as entries:
            return sorted(entry.name for entry in entries if is_tracked_by_directory(entry.name) or entry.is_dir())
    except OSError, ValueError:
        return []


def record_stamps(paths: list[str], since: int, immutable_directory: str) -> InputStamps | None:
    """Return the stamps of `paths`, or None if any path may have changed after the time `since`.

    `since` is the time at which the caller began to read the files. Files in `immutable_directory` are assumed never to
    change.
    """

    def is_reliable(path: str, stamp: FileStamp) -> bool:
        return is_stamp_stable(stamp, since) or path.startswith(os.path.join(immutable_directory, ""))

    inputs: InputStamps = []
    for path in dict.fromkeys(paths):
        stamp = read_file_stamp(path)
        names = _list_tracked_names(path) if stamp and S_ISDIR(stamp[-1]) else None
        if not is_reliable(path, stamp):
            # Other files in a directory may change, provided that no library was added after it was read.
            libraries = [os.path.join(path, name) for name in names or () if name.lower().endswith(_LIBRARY_SUFFIXES)]
            if names is None or not all(is_reliable(library, read_file_stamp(library)) for library in libraries):
                return None
            stamp = ()  # An empty stamp never matches, so the names are compared.
        inputs.append((path, stamp, names))
    return inputs


def are_inputs_unchanged(inputs: InputStamps) -> bool:
    for path, stamp, names in inputs:
        current_stamp = read_file_stamp(path)
        if current_stamp != stamp and (None in (current_stamp, names) or names != _list_tracked_names(path)):
            return False
    return True
