"""Writes a command's output files, so that a failure leaves every existing file unchanged."""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from domicile.errors import Error


def write_outputs(outputs: Mapping[Path, bytes], input_path: str, executables: Collection[Path] = ()) -> None:
    """Write `outputs` to temporary files, then rename them all.

    The paths in `executables` are made executable. Raise `Error` if an output is `input_path`.
    """
    staged: dict[Path, Path] = {}
    try:
        for path, content in outputs.items():
            if path.exists() and path.samefile(input_path):
                raise Error(f"cannot write {path}: it is the input file {input_path}")
            if path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
                path.write_bytes(content)
                continue
            target = Path(os.path.realpath(path))
            if target in staged:
                raise Error(f"cannot write {path}: another output is the same file, {target}")
            target.parent.mkdir(parents=True, exist_ok=True)
            staged[target] = target.with_name(f".domicile-{os.urandom(8).hex()}")
            _write_temporary_file(staged[target], target, content, is_executable=path in executables)
        for path, temporary_path in staged.items():
            temporary_path.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary_path in staged.values():
            with contextlib.suppress(OSError):
                temporary_path.unlink()


def _write_temporary_file(temporary_path: Path, target: Path, content: bytes, *, is_executable: bool) -> None:
    with temporary_path.open("xb") as file:
        if os.path.lexists(target):
            shutil.copymode(target, temporary_path)
        if is_executable:  # Add an execute bit for each read bit.
            mode = temporary_path.stat().st_mode
            temporary_path.chmod(mode | (mode & 0o444) >> 2)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # Some file systems report ENOSPC only here.
