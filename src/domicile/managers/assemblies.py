"""The `assemblies` manager, which supplies every assembly that is not in the framework or loaded explicitly."""

import os
from pathlib import Path
from typing import Protocol


class AssemblyManager(Protocol):
    def provide(self, name: str, version: str | None, culture: str) -> bytes | None:
        """Return the image of the assembly with the simple name `name`, or None to deny the load.

        `version` is the minimum version, such as "1.2.0.0", or None if unspecified. `culture` is empty except for a
        satellite assembly.
        """


class Folders:
    """Searches directories in order for `NAME.dll`, or for a satellite's `CULTURE/NAME.dll`."""

    def __init__(self, *directories: str | os.PathLike[str]) -> None:
        self.directories = [Path(directory).absolute() for directory in directories]

    def provide(self, name: str, version: str | None, culture: str) -> bytes | None:
        if os.sep in name + culture or culture == os.pardir:  # The program controls these values.
            return None
        paths = [directory / culture / f"{name}.dll" for directory in self.directories]
        return next((path.read_bytes() for path in paths if os.path.isfile(path)), None)
