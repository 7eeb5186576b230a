"""Reads a user-supplied file with a size limit, since it may be an endless pipe or device."""

import errno
import os
lazy import json

MAX_FILE_BYTES = 512 << 20
_CHUNK_BYTES = 1 << 20


def read_file(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return the content of the file at `path`, which may have at most `max_bytes`.

    Raises `OSError`, with a `strerror`, if the file cannot be read or is too large.
    """
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            chunks: list[bytes] = []
            total = 0
            while max(size, total) <= max_bytes:
                if not (chunk := file.read(max(size - total, _CHUNK_BYTES))):
                    return b"".join(chunks)
                chunks.append(chunk)
                total += len(chunk)
    except ValueError:
        raise OSError(
            errno.EINVAL, f"invalid file name {os.fspath(path)[:200]!a}: the path has a null or unencodable character"
        ) from None
    raise OSError(
        errno.EFBIG,
        f"the file, of at least {max(size, total):,} bytes, is larger than the limit of {max_bytes:,} bytes",
    )


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the text of the file at `path`, which may have at most `max_bytes`, with line endings normalized.

    The file is UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Invalid UTF-8 bytes become lone surrogates,
    so that they do no harm in a comment. Raises `OSError` or `ValueError`.
    """
    content = read_file(path, max_bytes)
    return content.decode(json.detect_encoding(content), "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")
