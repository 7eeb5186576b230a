"""Serialises values as tagged items in native memory, since the engine must not read the managed heap."""

from enum import IntEnum
from typing import cast

from domicile.native.objects import Handle
from domicile.native.primitives import NULL, U8, U16, WORD_BYTES, Ptr, Struct, get_data_pointer
from domicile.runtime.domain import region
from domicile.runtime.libc import free, memmove, realloc, strlen
from domicile.runtime.throw_helpers import OutOfMemoryException

TAG_BITS = 8
_INITIAL_CAPACITY_WORDS = 64


class Tag(IntEnum):
    """The type tag of a serialised item, stored with an integer operand in the item's first word.

    For BYTES and TEXT the operand is the number of bytes that follow, which are padded to a word boundary.
    """

    NUMBER = 0
    HANDLE = 1  # As an offset into the region, which is the same in every run of one image.
    REFERENCED = 2  # A handle that a signature references, and that is not itself an item.
    BYTES = 3
    TEXT = 4


class Message(Struct):
    words: Ptr[int]
    count: int
    capacity: int
    referenced_count: int

    def free_buffer(self) -> None:
        free(cast(int, self.words))

    def _append_word(self, word: int) -> None:
        self._reserve_words(1)[0] = word

    def _reserve_words(self, count: int) -> Ptr[int]:
        if self.count + count > self.capacity:
            capacity = max(2 * (self.count + count), _INITIAL_CAPACITY_WORDS)
            new_buffer = realloc(cast(int, self.words), capacity * WORD_BYTES)
            if not new_buffer:
                raise OutOfMemoryException
            self.words, self.capacity = cast(Ptr[int], new_buffer), capacity
        self.count += count
        return self.words + (self.count - count)

    def _write_payload(self, tag: Tag, start: int, size: int) -> None:
        self._append_word(size << TAG_BITS | tag)
        if size:
            count = (size + WORD_BYTES - 1) // WORD_BYTES
            destination = self._reserve_words(count)
            destination[count - 1] = 0
            memmove(cast(int, destination), start, size)

    def write_number(self, value: int) -> Message:
        self._append_word(value << TAG_BITS | Tag.NUMBER)
        return self

    def write_handle(self, handle: Handle) -> Message:
        self._append_word(cast(int, handle) - region.base << TAG_BITS | Tag.HANDLE)
        return self

    def add_handle_reference(self, handle: int) -> int:
        """Record that a signature references `handle`, and return the 1-based index of the reference."""
        self._append_word(handle - region.base << TAG_BITS | Tag.REFERENCED)
        self.referenced_count += 1
        return self.referenced_count

    def write_bytes(self, start: int, size: int) -> Message:
        self._write_payload(Tag.BYTES, start, size)
        return self

    def write_array(self, content: list[U8]) -> Message:
        return (
            self.write_bytes(0, 0)
            if content is NULL
            else self.write_bytes(cast(int, get_data_pointer(content)), len(content))
        )

    def write_c_string(self, text: bytes) -> Message:
        return self.write_bytes(cast(int, text), strlen(text))

    def write_chars(self, start: Ptr[U16], length: int) -> Message:
        self._write_payload(Tag.TEXT, cast(int, start), 2 * length)
        return self

    def write_wide_string(self, start: Ptr[U16]) -> Message:
        length = 0
        while start and start[length]:
            length += 1
        return self.write_chars(start, length)
