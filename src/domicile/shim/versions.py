"""Framework versions, and the roll-forward rules that match them to framework references."""

import enum
import os
import re
from dataclasses import dataclass, field

SUPPORTED_SERIES = (10, 0)
"""The major and minor version of the class library that Domicile runs."""


@dataclass(frozen=True, order=True)
class Version:
    """A version that is ordered by Semantic Versioning 2.0."""

    series: tuple[int, int]
    patch: int
    is_release: bool
    label: tuple[tuple[bool, int, str], ...]
    text: str = field(compare=False)

    @staticmethod
    def try_parse(text: str) -> Version | None:
        match = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})(?:-([-.0-9A-Za-z]+))?(?:\+.+)?", text)
        if match is None:
            return None
        parts = match[4].split(".") if match[4] else []
        # Numeric identifiers sort before alphanumeric ones, and by length first.
        label = tuple((False, len(part), part) if part.isdigit() else (True, 0, part) for part in parts)
        return Version((int(match[1]), int(match[2])), int(match[3]), not label, label, text)

    def __str__(self) -> str:
        return self.text


class RollForward(enum.Enum):
    """The roll-forward policies of `dotnet`, reduced to one major and minor version."""

    HIGHEST = enum.auto()
    LOWEST = enum.auto()
    EXACT = enum.auto()


@dataclass(frozen=True)
class FrameworkReference:
    """A framework reference of a runtimeconfig.json."""

    name: str
    version: Version | None = None
    roll_forward: RollForward = RollForward.HIGHEST

    def allows_version(self, candidate: Version) -> bool:
        if candidate.series != SUPPORTED_SERIES:
            return False
        # An older series always rolls forward, whatever its policy, since Domicile runs only one series.
        if self.version is None or self.version.series < SUPPORTED_SERIES:
            return True
        return candidate == self.version if self.roll_forward is RollForward.EXACT else candidate >= self.version

    def __str__(self) -> str:
        requested_version = self.version or "{}.{}".format(*SUPPORTED_SERIES)
        return f"{self.name} {requested_version}" + (" exactly" if self.roll_forward is RollForward.EXACT else "")


def rank_versions(candidates: list[Version], requests: list[FrameworkReference]) -> list[Version]:
    """Return the versions in `candidates` that all `requests` allow, in order of preference.

    By default, releases precede previews.
    """
    allowed = [version for version in candidates if all(request.allows_version(version) for request in requests)]
    allowed.sort(reverse=all(request.roll_forward is not RollForward.LOWEST for request in requests))
    if os.environ.get("DOTNET_ROLL_FORWARD_TO_PRERELEASE") == "1":
        return allowed
    return sorted(allowed, key=lambda version: not version.is_release)
