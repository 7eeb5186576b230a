"""The sandbox policy: which categories of `deny` the kernel enforces, and which paths and variables the child needs."""

import os
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from domicile.host.settings import Control
lazy from domicile.host.programs.jit_launch import satisfies_corelib_contract
lazy from domicile.managers.protection import AllowList
lazy from domicile.shim.application import resolve_libraries
lazy from domicile.shim.deny_list import parse_deny_list
lazy from domicile.shim.fetch import ROOT_IN_PREFIX
lazy from domicile.shim.frameworks import Framework

_KERNEL_ENFORCED_CATEGORIES = frozenset({"files", "network", "processes", "environment", "native"})
_PACKAGES = ("domicile", "llvmlite", "platformdirs")
# Shared libraries, time zones, ICU and OpenSSL settings, and the system information that the runtime reads.
_SYSTEM_PATHS = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo", "/usr/share/icu"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/os-release", "/etc/ssl/certs", "/etc/ssl/openssl.cnf"),
    *("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/dev/urandom", "/dev/random", "/proc/self"),
    *("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm"),
)
# These select the interpreter, the framework, the cache, the locale and the time zone.
_REQUIRED_VARIABLES = (
    *("PYTHON*", "LD_LIBRARY_PATH", "DOTNET_*", "DOMICILE_*", "CONDA_PREFIX", "PATH", "HOME", "XDG_*_HOME"),
    *("COMPlus_*", "CORE_SERVICING", "LANG", "LC_*", "TZ"),
)


class SandboxPolicy(NamedTuple):
    denied: frozenset[str]
    readable: tuple[str, ...] = ()  # From the host's `AllowList`.
    writable: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        patterns = (*_REQUIRED_VARIABLES, *self.variables) if "environment" in self.denied else ("*",)
        return {
            name: value for name, value in os.environ.items() if any(fnmatchcase(name, pattern) for pattern in patterns)
        }


def compute_sandbox_policy(options: Control) -> SandboxPolicy:
    """Return the sandbox policy for the domain `options`.

    The kernel cannot call a manager, so the policy denies only the categories that the manager never allows.
    """
    if (manager := getattr(options.host, "protection", None)) is None:
        return SandboxPolicy(parse_deny_list(options.deny) & _KERNEL_ENFORCED_CATEGORIES)
    if type(manager) is not AllowList or manager.apis:
        return SandboxPolicy(frozenset())
    denied = (parse_deny_list(options.deny) or parse_deny_list("all")) & (
        _KERNEL_ENFORCED_CATEGORIES - {"network"} if manager.addresses else _KERNEL_ENFORCED_CATEGORIES
    )
    return SandboxPolicy(denied, tuple(manager.readable), tuple(manager.writable), tuple(manager.variables))


@cache
def _is_framework_supported(framework: Framework) -> bool:
    return satisfies_corelib_contract(framework)


def get_framework_directories(version: str | None) -> list[str]:
    """Return the directories of the framework `version` and of its native dependencies.

    This downloads the framework if necessary, which a sandboxed child cannot do.
    """
    shared_directory = os.path.dirname(
        os.path.dirname(resolve_libraries({}, version, {}, _is_framework_supported).framework.directory)
    )
    root = os.path.dirname(shared_directory)
    return [shared_directory, os.path.dirname(root)] if root.endswith(ROOT_IN_PREFIX) else [shared_directory]


def get_installation_paths() -> list[str]:
    """Return the system paths, and the directories of the interpreter, of Domicile and of its dependencies."""
    prefixes = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
    directories = [os.path.join(prefix, name) for prefix in prefixes for name in ("lib", sys.platlibdir)]
    specs = filter(None, map(find_spec, _PACKAGES))
    return [
        *_SYSTEM_PATHS,
        *directories,
        *[directory for spec in specs for directory in spec.submodule_search_locations or ()],
    ]


def is_inside_directories(path: str, directories: Iterable[str]) -> bool:
    return any(os.path.commonpath([path, directory]) == directory for directory in map(os.path.realpath, directories))
