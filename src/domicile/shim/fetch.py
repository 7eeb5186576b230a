"""Fetches the tested .NET release from conda-forge."""

import os
import sys
import time
from collections.abc import Awaitable
from contextlib import closing, suppress
from dataclasses import dataclass
lazy import asyncio
lazy import tempfile
lazy from concurrent.futures import ThreadPoolExecutor
lazy from pathlib import Path

lazy import rattler

from domicile.errors import Error
from domicile.shim.directories import build_directory_once, get_data_directory
from domicile.shim.platforms import describe_unsupported_platform

CHANNEL = "conda-forge"
ROOT_IN_PREFIX = "lib/dotnet"
INDEX_TIMEOUT_SECONDS = 300  # Without a timeout, a firewall that drops packets would block indefinitely.
# The maximum time without progress. rattler has no read timeout, and a slow download must still finish.
STALL_TIMEOUT_SECONDS = 60.0
# Later builds need a newer libstdc++ than Debian 12 and Ubuntu 22.04 have, and importing NumPy loads the system's.
_CONSTRAINTS = ["icu <76"]


class FetchFailed(Error):
    """The download of a required package failed or is disabled."""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    display_name: str

    @property
    def prefix(self) -> str:
        return os.path.join(get_data_directory(), f"{self.name}-{self.version}")

    @property
    def root(self) -> str:
        """The DOTNET_ROOT of the fetched copy."""
        return os.path.join(self.prefix, ROOT_IN_PREFIX)

    def __str__(self) -> str:
        return f"{self.display_name} {self.version}"


RUNTIME = Package("dotnet-runtime", "10.0.12", "the .NET runtime")
SDK = Package("dotnet-sdk", "10.0.401", "the .NET SDK")


def fetch_package(package: Package) -> str:
    """Install `package` for the current user unless it is already installed, and return its .NET root."""
    if not os.path.isdir(package.prefix):
        _require_fetch_allowed(package)
    build_directory_once(package.prefix, lambda staging_directory: _install_package(package, staging_directory))
    return package.root


def _require_fetch_allowed(package: Package) -> None:
    problem, hint = f"cannot find {package} or a compatible version", _format_install_hint(package)
    if platform := describe_unsupported_platform():
        raise FetchFailed(f"{problem}, and Domicile fetches none for {platform}\n  help: {hint}")
    if os.environ.get("DOMICILE_OFFLINE", "") not in ("", "0"):
        raise FetchFailed(
            f"{problem}, and DOMICILE_OFFLINE forbids fetching it\n  help: {hint}, or unset DOMICILE_OFFLINE"
        )


def _format_install_hint(package: Package) -> str:
    return f"set DOTNET_ROOT to an installation of {package.display_name} {package.version.partition('.')[0]}"


def _install_package(package: Package, staging_directory: str) -> None:
    print(f"Fetching {package} from {CHANNEL} into {package.prefix}", file=sys.stderr, flush=True)
    try:
        # On a thread of its own, since the caller may be inside an event loop.
        with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
            task = loop.create_task(
                _await_while_progressing(_solve_and_link(package, staging_directory), staging_directory)
            )
            try:
                pool.submit(loop.run_until_complete, task).result()
            finally:  # Otherwise an interrupt would wait for the download.
                loop.call_soon_threadsafe(task.cancel)
    except Exception as error:  # rattler's errors share no narrower base.
        # `wait_for` gives no message.
        cause = str(error).strip() or f"the index request timed out after {INDEX_TIMEOUT_SECONDS} seconds"
        raise FetchFailed(
            f"cannot fetch {package} from {CHANNEL}: {cause}\n"
            f"  help: check the network, or {_format_install_hint(package)}"
        ) from error


def _get_directory_size(directory: str) -> int:
    total_bytes = 0
    for path in Path(directory).rglob("*"):
        with suppress(OSError):  # rattler renames and deletes files meanwhile.
            total_bytes += path.lstat().st_size
    return total_bytes


async def _await_while_progressing[T](operation: Awaitable[T], output_directory: str) -> T:
    """Await `operation` and return its result, with a timeout that restarts when `output_directory` changes size.

    Raise `TimeoutError` if the directory's size stays the same for `STALL_TIMEOUT_SECONDS`.
    """
    task = asyncio.ensure_future(operation)
    last_size, last_change_time = 0, time.monotonic()
    try:
        while not (await asyncio.wait([task], timeout=STALL_TIMEOUT_SECONDS / 10))[0]:
            if (size := _get_directory_size(output_directory)) != last_size:
                last_size, last_change_time = size, time.monotonic()
            elif time.monotonic() - last_change_time >= STALL_TIMEOUT_SECONDS:
                raise TimeoutError(f"the download made no progress for {STALL_TIMEOUT_SECONDS:g} seconds")
        return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _solve_and_link(package: Package, staging_directory: str) -> None:
    with tempfile.TemporaryDirectory(dir=staging_directory, ignore_cleanup_errors=True) as downloads:
        solving = rattler.solve(
            [CHANNEL],
            [f"{package.name} =={package.version}"],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            constraints=_CONSTRAINTS,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            await asyncio.wait_for(solving, INDEX_TIMEOUT_SECONDS),
            target_prefix=staging_directory,
            alternative_target_prefix=package.prefix,
            cache_dir=Path(downloads, "packages"),
            execute_link_scripts=False,
            show_progress=sys.stderr.isatty(),
        )
