"""Saves an image in the format that `shim/images.py` maps, and loads a saved image for further linking."""

import marshal
import os
import struct
import tempfile
from contextlib import suppress
from typing import Any
from zlib import crc32

from domicile.linker.data import Record, build_data_unit
from domicile.linker.image import EXECUTABLE_BYTES, REGION_BYTES, STARTS, STORED_AREAS, TABLES_START, Image
from domicile.linker.units import Unit
from domicile.native.context import ImageTables, RegionHeader, SavedImport, SavedQueryResult
from domicile.native.types import get_struct_layout
from domicile.shim.directories import trim_directory
from domicile.shim.ffi import PAGE_BYTES
from domicile.shim.file_stamps import InputStamps
from domicile.shim.images import MappedImage, compute_body_offset, get_image_path
from domicile.typesystem.layout import align_up

MAX_IMAGE_CACHE_BYTES = 2 << 30


def _serialize_record(record: Record) -> bytes:
    return build_data_unit(record).content


def _serialize_tables(image: Image) -> bytes:
    pointers = get_struct_layout(ImageTables).size
    imports = pointers + len(image.pointers) * image.pointers.itemsize
    query_results = imports + len(image.imports) * get_struct_layout(SavedImport).size
    end = query_results + len(image.query_results) * get_struct_layout(SavedQueryResult).size
    header = Record(RegionHeader, **image.get_header_fields())
    parts = [
        _serialize_record(
            Record(ImageTables, header=header, pointers=pointers, imports=imports, query_results=query_results, end=end)
        )
    ]
    parts.append(image.pointers.tobytes())
    names = bytearray()
    for cell, name in image.imports:
        parts.append(_serialize_record(Record(SavedImport, cell=cell, name=end + len(names))))
        names += name.encode() + b"\0"
    for (offsets, *words), result in image.query_results.items():
        parts.append(_serialize_record(Record(SavedQueryResult, offsets=offsets, words=words, result=result)))
    return b"".join([*parts, names])


def save_image(
    image: Image, key: bytes, inputs: InputStamps, points: dict[str, int], extras: Any, notes: Any = None
) -> None:
    """Write `image` atomically to the cache under `key`, with the stamps of its `inputs` and its entry `points`.

    `extras` is stored beside the symbol directory, for the engine, and `notes` in the header, for a host that has no
    engine attached. The last concurrent writer wins, and I/O errors are ignored.
    """
    if not image.is_savable:
        return
    body, segments = bytearray(), []
    for region_offset, content in zip(
        [*STARTS[: len(STORED_AREAS)], TABLES_START],
        [*map(bytes, image.contents), _serialize_tables(image)],
        strict=True,
    ):
        segments.append((region_offset, len(body), align_up(len(content), PAGE_BYTES)))
        body += content.ljust(segments[-1][2], b"\0")
    directory = marshal.dumps((image.export_directory(), extras))
    header = marshal.dumps(
        {
            "key": key,
            "inputs": inputs,
            "notes": notes,  # Data that the host needs when no engine is attached.
            "points": points | {"tables": TABLES_START},
            "segments": segments,
            "region_bytes": REGION_BYTES,
            "executable_bytes": EXECUTABLE_BYTES,
            "body_bytes": len(body),
            "directory_bytes": len(directory),
        }
    )
    prefix = struct.pack("<3I", len(header), crc32(header), crc32(directory, crc32(body)))
    path = get_image_path(key)
    image_directory = os.path.dirname(path)
    with suppress(OSError):
        os.makedirs(image_directory, mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=image_directory) as file:
            file.writelines([(prefix + header).ljust(compute_body_offset(len(header)), b"\0"), body, directory])
            file.flush()
            os.replace(file.name, path)
    trim_directory(image_directory, MAX_IMAGE_CACHE_BYTES)


def load_image(mapped: MappedImage) -> tuple[Image, Any]:
    """Return the image and the extras saved in `mapped`. The file is read, since execution has modified the mapping."""
    directory, extras = marshal.loads(mapped.read_directory())
    segments = zip(STORED_AREAS, mapped.header["segments"], strict=False)
    contents = [bytearray(mapped.read_body(offset, directory["sizes"][area])) for area, (_, offset, _) in segments]
    image = Image(_reject_unit_request)
    image.import_directory(directory, contents)
    return image, extras


def _reject_unit_request(name: str) -> Unit:
    raise LookupError(f"cannot link {name!r}: the image has no unit provider until an engine attaches")
