"""The code cache of a child that is denied file access. A process that can write a cache can run code in its readers.

The child writes to a scratch directory, and only reads the user's units. Its output is reused only by children with the
same code and the same permissions. The parent only renames and deletes these files.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from domicile.shim.directories import CODE_DIRECTORY_NAME, ensure_cache_directory, list_directory, trim_directory
from domicile.shim.file_stamps import read_file_stamp
lazy from domicile.linker.cache import merge_caches

_ROOT_DIRECTORY, _COMMITTED, _PUBLISHED, _UNITS, _IMAGES, _CLASSES = (
    "isolated",
    "kept",
    "offered",
    "units.sqlite",
    "images",
    "classes",
)
_MAX_CACHE_BYTES = 2 << 30
_CODE_EXTENSIONS = (".dll", ".exe", ".so", ".json")
_CACHE_DESCRIPTOR = 200  # An image contains paths into its cache, so every child must see its cache at the same path.


class PrivateCache:
    """The parent-side interface to one child's code cache."""

    def __init__(self, cache_key: object, code_directories: Iterable[str]) -> None:
        """Select the cache for `cache_key` and for the files in `code_directories`, with which the child starts."""
        paths = [
            os.path.join(directory, name)
            for directory in sorted(code_directories)
            for name in list_directory(directory)
        ]
        files = [(path, read_file_stamp(path)) for path in paths if path.lower().endswith(_CODE_EXTENSIONS)]
        self._root = os.path.join(shared_directory := ensure_cache_directory(), _ROOT_DIRECTORY)
        self._entry_directory = os.path.join(self._root, sha256(ascii((cache_key, files)).encode()).hexdigest()[:32])
        os.makedirs(self._entry_directory, exist_ok=True)
        os.utime(self._entry_directory)
        self.scratch_directory = tempfile.mkdtemp(".scratch", dir=self._root)
        self.is_frozen = False
        units = os.path.join(shared_directory, _UNITS)
        self.readable_paths = self._entry_directory, units, f"{units}-wal", f"{units}-shm"
        self.workspace_paths = self.scratch_directory, os.path.join(self._entry_directory, _COMMITTED), units

    def commit_and_freeze(self) -> None:
        """Commit the output that the child has published so far, and ignore later output.

        This method is called before the child loads additional code.
        """
        published_directory, committed_directory = (
            os.path.join(self.scratch_directory, _PUBLISHED),
            os.path.join(self._entry_directory, _COMMITTED),
        )
        if not self.is_frozen and os.path.lexists(published_directory):
            with suppress(OSError, RecursionError), tempfile.TemporaryDirectory(dir=self._root) as discarded:
                with suppress(FileNotFoundError):
                    os.rename(committed_directory, os.path.join(discarded, _COMMITTED))
                os.rename(published_directory, committed_directory)
                trim_directory(self._root, _MAX_CACHE_BYTES)
        self.is_frozen = True

    def close(self) -> None:
        self.commit_and_freeze()
        with suppress(RecursionError):
            shutil.rmtree(self.scratch_directory, ignore_errors=True)


class CacheWorkspace:
    """The child-side interface to the child's code cache."""

    def __init__(self, scratch: str, committed_directory: str, shared_units: str) -> None:
        os.dup2(descriptor := os.open(scratch, os.O_PATH), _CACHE_DESCRIPTOR, inheritable=False)
        os.close(descriptor)
        os.environ["DOMICILE_CACHE"] = f"/proc/self/fd/{_CACHE_DESCRIPTOR}"
        self._scratch_directory, self._committed_directory, self._code_directory = (
            scratch,
            committed_directory,
            os.path.join(scratch, CODE_DIRECTORY_NAME),
        )
        self.read_only_unit_stores = os.path.join(committed_directory, _UNITS), shared_units

    def copy_committed_cache(self) -> None:
        """Copy the committed cache into the scratch directory. Images are never modified, so a symbolic link
        suffices.
        """
        for directory in (self._code_directory, os.path.join(self._code_directory, _IMAGES)):
            os.mkdir(directory, 0o700)
        for name in list_directory(os.path.join(self._committed_directory, _IMAGES)):
            os.symlink(
                os.path.join(self._committed_directory, _IMAGES, name),
                os.path.join(self._code_directory, _IMAGES, name),
            )
        with suppress(OSError):  # Another child has just replaced the committed directory.
            _copy_subdirectory(self._committed_directory, self._code_directory, _CLASSES)

    def publish_output(self) -> None:
        """Publish the child's compiled code, if there is any, for the parent to commit."""
        if not os.path.exists(units := os.path.join(self._code_directory, _UNITS)):
            return
        with suppress(OSError):
            staging_directory = tempfile.mkdtemp(dir=self._scratch_directory)
            for name in (_IMAGES, _CLASSES):
                _copy_subdirectory(self._code_directory, staging_directory, name)
            merge_caches(
                os.path.join(staging_directory, _UNITS), [os.path.join(self._committed_directory, _UNITS), units]
            )
            os.rename(staging_directory, os.path.join(self._scratch_directory, _PUBLISHED))


def _copy_subdirectory(source: str, target: str, name: str) -> None:
    """Copy the directory `name` from `source` to `target`, without timestamps or modes, which the child cannot set."""
    for directory, _, files in os.walk(os.path.join(source, name)):
        os.makedirs(target_directory := os.path.join(target, os.path.relpath(directory, source)), exist_ok=True)
        for file in files:
            shutil.copyfile(os.path.join(directory, file), os.path.join(target_directory, file))
