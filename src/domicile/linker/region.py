"""The contiguous address range that contains a domain's code and linked data."""

import struct

from domicile.linker.image import EXECUTABLE_BYTES, REGION_BYTES, STARTS, Image
from domicile.native.context import RegionHeader
from domicile.native.declarations import get_qualified_name
from domicile.native.symbols import SymbolKind
from domicile.native.types import get_member_offset
from domicile.shim import ffi

WORD = struct.Struct("<q")

_HEADER = SymbolKind.STATE + get_qualified_name(RegionHeader)


class Region:
    """The executable copy of an image, updated as the image grows. Other threads may run its code concurrently."""

    def __init__(self, image: Image, base: int | None = None) -> None:
        """Reserve memory for `image`, or attach to `base` if the image's current content is already mapped there."""
        self.image = image
        self.base = base or ffi.reserve_memory(REGION_BYTES, EXECUTABLE_BYTES)
        self.memory = ffi.view_memory(self.base, REGION_BYTES)
        self._copied = [len(content) if base else 0 for content in image.contents]
        self._pointer_count = len(image.pointers) if base else 0
        self._import_count = len(image.imports) if base else 0
        self._header: dict[str, int] = {}

    def resolve_symbol(self, name: str) -> int:
        offset = self.image.link_symbol(name)
        self.publish_changes()
        return self.base + offset

    def publish_changes(self) -> None:
        """Copy the image's new content into the region.

        Patches are applied last, since they make the new content reachable.
        """
        image, memory, header = self.image, self.memory, self.image.link_symbol(_HEADER)
        for area, content in enumerate(image.contents):
            if (copied := self._copied[area]) < len(content):
                memory[STARTS[area] + copied : STARTS[area] + len(content)] = content[copied:]
                self._copied[area] = len(content)
        for offset in image.pointers[self._pointer_count :]:
            WORD.pack_into(memory, offset, WORD.unpack_from(memory, offset)[0] + self.base)
        for offset, name in image.imports[self._import_count :]:
            WORD.pack_into(memory, offset, ffi.find_c_symbol(name))
        self._pointer_count, self._import_count = len(image.pointers), len(image.imports)
        for name, value in image.get_header_fields(self.base).items():
            if self._header.get(name) != value:
                self._header[name], offset = value, header + get_member_offset(RegionHeader, name)
                memory[offset : offset + WORD.size] = WORD.pack(value)  # `pack_into` would zero it first.
        for offset, patch in image.patches:
            memory[offset : offset + len(patch)] = patch
        image.patches.clear()
