"""The `protection` manager, which may allow a denied access. `docs/protection.md` lists the categories."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol

from domicile.shim.deny_list import CATEGORIES

__all__ = ["CATEGORIES", "Access", "AllowList", "ProtectionManager"]


@dataclass(frozen=True)
class Access:
    """A protected operation that the domain is about to perform."""

    category: str
    """The category, as named in `deny`."""
    api: str
    """An entry point such as `SystemNative_Open`, or a member such as `System.String::_stringLength`."""
    target: str | None = None
    """A resolved absolute path, `address:port`, a host name, an environment variable name or a program."""
    writes: bool = False
    """Whether the operation modifies a file, an environment variable or a field."""


class ProtectionManager(Protocol):
    def allows(self, access: Access) -> bool:
        """Return whether to allow `access`. Called for the categories in `deny`, or for all if `deny` is empty."""


class AllowList:
    """Allows the listed files and directory trees, and the addresses, variables and APIs that match a glob pattern."""

    def __init__(
        self,
        *,
        read: Iterable[str | os.PathLike[str]] = (),
        write: Iterable[str | os.PathLike[str]] = (),
        addresses: Iterable[str] = (),
        variables: Iterable[str] = (),
        apis: Iterable[str] = (),
    ) -> None:
        """Allow reading under the paths in `read`, and both reading and writing under the paths in `write`.

        The other arguments are glob patterns: `addresses` for network addresses, `variables` for environment variables,
        which are read-only, and `apis` for APIs that are allowed with any target.
        """
        if any(isinstance(argument, str | os.PathLike) for argument in (read, write, addresses, variables, apis)):
            raise TypeError(
                "each of AllowList's read, write, addresses, variables and apis takes a list, not a single str or "
                f"path, but got {[type(value).__name__ for value in (read, write, addresses, variables, apis)]}"
            )
        self.writable = [os.path.realpath(path) for path in write]
        self.readable = [*map(os.path.realpath, read), *self.writable]
        self.addresses = [pattern.replace("[", "[[]") for pattern in addresses]  # As in `[::1]:80`.
        self.variables, self.apis = list(variables), list(apis)

    def allows(self, access: Access) -> bool:
        target = access.target
        if _matches_any_pattern(access.api, self.apis):
            return True
        if target is None:
            return access.api == "SystemNative_Socket" and bool(self.addresses)
        if access.category == "files":
            roots = self.writable if access.writes else self.readable
            return any(os.path.commonpath([root, target]) == root for root in roots)
        if access.category == "network":
            return _matches_any_pattern(target, self.addresses)
        return access.category == "environment" and not access.writes and _matches_any_pattern(target, self.variables)


def _matches_any_pattern(text: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
