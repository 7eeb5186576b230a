"""The locations of Domicile's cache and data, and atomic creation and deletion of directories."""

import os
lazy import fcntl
lazy import shutil
lazy import time
lazy from collections.abc import Callable
lazy from contextlib import ExitStack
lazy from io import FileIO
lazy from pathlib import Path

lazy import platformdirs

from domicile.errors import Error
from domicile.shim.platforms import require_supported_platform

# DOMICILE_CACHE may contain other files. Domicile writes and deletes only inside this subdirectory.
CODE_DIRECTORY_NAME = "domicile-code"
LOCK_TIMEOUT_SECONDS = 30.0
_LOCK_POLL_SECONDS = 0.02


def get_cache_path() -> str:
    """Return the path of the code cache directory.

    This function does not use `platformdirs`, whose import takes as long as a warm start.
    """
    base = os.environ.get("DOMICILE_CACHE") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "domicile"
    )
    return os.path.join(os.path.abspath(base), CODE_DIRECTORY_NAME)


def resolve_real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except FileNotFoundError:
        raise Error(f"cannot find {path}: the working directory no longer exists") from None


def find_cache_directory() -> str | None:
    """Return the code cache directory, or None if it is unusable, for callers that also work without a cache."""
    try:
        return ensure_cache_directory()
    except Error:
        return None


def ensure_cache_directory() -> str:
    """Return the code cache directory, creating it if necessary. Raise `Error` if the user does not own it."""
    require_supported_platform()
    directory = get_cache_path()
    # Write access to the cache allows code execution.
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        status = os.stat(directory)
        if status.st_uid != os.geteuid():
            raise Error(
                f"the cache {directory} belongs to another user\n  help: set DOMICILE_CACHE to a directory that you own"
            )
        if status.st_mode & 0o077:
            os.chmod(directory, 0o700)
    except OSError as error:
        raise Error(
            f"cannot create the cache {directory}: {error.strerror}\n  help: set DOMICILE_CACHE to a writable directory"
        ) from error
    return directory


def get_data_directory() -> str:
    """Return the directory for fetched frameworks and SDKs, which may not exist."""
    return platformdirs.user_data_dir("domicile")


def _try_lock_file(file: FileIO) -> bool:
    """Lock `file` exclusively, or return False after `LOCK_TIMEOUT_SECONDS`.

    Importing `filelock` would install an audit hook in the host's process that makes concurrent forks raise.
    """
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_LOCK_POLL_SECONDS)
        else:
            return True
    return False


def build_directory_once(directory: str, build: Callable[[str], None]) -> str:
    """Unless `directory` exists, call `build` to fill a staging directory, which is then renamed to `directory`.

    Concurrent callers wait up to `LOCK_TIMEOUT_SECONDS` for the first caller, which may have stalled, and then build
    their own copy. Only the first rename takes effect. If the process is killed at any point, `directory` is either
    complete or absent.
    """
    if os.path.isdir(directory):
        return directory
    staging_directory = f"{directory}.partial"
    try:
        os.makedirs(os.path.dirname(directory), mode=0o700, exist_ok=True)
        with ExitStack() as cleanup:
            lock_file = cleanup.enter_context(FileIO(f"{directory}.lock", "a"))
            if _try_lock_file(lock_file):
                # A forked child would hold the lock after `close`.
                cleanup.callback(fcntl.flock, lock_file, fcntl.LOCK_UN)
            else:
                staging_directory = f"{directory}.{os.urandom(8).hex()}.partial"
            if not os.path.isdir(directory):
                shutil.rmtree(staging_directory, ignore_errors=True)
                os.mkdir(staging_directory)
                cleanup.callback(shutil.rmtree, staging_directory, ignore_errors=True)
                build(staging_directory)
                try:
                    os.rename(staging_directory, directory)
                except OSError:
                    if not os.path.isdir(directory):
                        raise
    except OSError as error:
        raise Error(f"cannot create {directory}: {error}") from error
    return directory


def delete_path(path: str) -> None:
    """Delete the file, link or directory `path`.

    A directory is renamed first, so that a partially deleted directory never exists at `path`.
    """
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            os.rename(path, temporary_path := os.path.join(os.path.dirname(path), f"{os.urandom(8).hex()}.discarded"))
            shutil.rmtree(temporary_path)
        else:
            os.unlink(path)
    except FileNotFoundError:  # Another process has deleted it.
        pass


def trim_directory(directory: str, max_bytes: int) -> None:
    """Delete the least recently used entries of `directory` until its total size is at most `max_bytes`."""
    try:
        entries = [(entry.lstat(), entry) for entry in Path(directory).iterdir()]
        entries.sort(key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime))
        for status, entry in entries:
            max_bytes -= status.st_size + sum(inner.lstat().st_size for inner in entry.rglob("*"))
            if max_bytes < 0:
                delete_path(str(entry))
    except OSError:  # Another process is trimming too, or the directory is read-only.
        pass


def list_directory(directory: str) -> list[str]:
    """Return the sorted names in `directory`, or an empty list if it cannot be read."""
    try:
        return sorted(os.listdir(directory))
    except OSError, ValueError:
        return []
