"""Checks whether the platform can run compiled code. Tools that only read or write assemblies run on any platform."""

import os
import sys

from domicile.errors import Error


def describe_unsupported_platform() -> str | None:
    """Return a description of the current platform if it is unsupported, and otherwise None."""
    system = f"{sys.platform} on {os.uname().machine}" if sys.platform == "linux" else sys.platform
    if system != "linux on x86_64":
        return {"darwin": "macOS", "win32": "Windows"}.get(system, system)
    if sys.maxsize < 1 << 32:
        return "a 32-bit Python"
    if not _has_glibc():
        return "a Linux without glibc, such as Alpine"
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    return "a free-threaded Python" if "t" in sys.abiflags else None


def require_supported_platform() -> None:
    if platform_name := describe_unsupported_platform():
        raise Error(
            f"Domicile needs Linux on x86-64 with glibc, and a 64-bit CPython with a GIL; this is {platform_name}\n"
            "  help: use WSL 2 on Windows, or a container such as `docker run --platform linux/amd64 python:3.15`"
        )


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except OSError, ValueError:
        return False
