"""Reads and writes the footer of a Parquet file, which no library of ours lets one edit.

It is a struct in Thrift's compact protocol. Here a struct maps each field's number to its type and
value, and a list is its elements' type and the elements.
"""

import io
from typing import IO, Any

Struct = dict[int, tuple[int, Any]]
MARK = b"PAR1"
_TRUE, _FALSE, _BYTE, INTEGER, _BINARY, LIST, STRUCT = 1, 2, 3, 6, 8, 9, 12
# In a list's header, this stands for a length that follows it.
_LONG_LIST = 15


def read_footer(file: IO[bytes]) -> Struct:
    file.seek(-8, io.SEEK_END)
    file.seek(-8 - int.from_bytes(file.read(4), "little"), io.SEEK_END)
    read = io.BytesIO(file.read()).read

    def number() -> int:
        whole = shift = 0
        while (byte := read(1)[0]) > 127:
            whole, shift = whole | (byte & 127) << shift, shift + 7
        return whole | byte << shift

    def value(kind: int) -> Any:
        if kind == STRUCT:
            fields, field = {}, 0
            while header := read(1)[0]:
                field = field + (header >> 4) if header >> 4 else value(INTEGER)
                fields[field] = header & 15, value(header & 15)
            return fields
        if kind == LIST:
            length, kind = divmod(read(1)[0], 16)
            return kind, [value(kind) for _ in range(number() if length == _LONG_LIST else length)]
        if kind in (_TRUE, _FALSE, _BYTE, _BINARY):
            return read(number() if kind == _BINARY else kind == _BYTE)
        zigzag = number()
        return zigzag >> 1 ^ -(zigzag & 1)

    footer: Struct = value(STRUCT)
    return footer


def write_footer(file: IO[bytes], footer: Struct) -> None:
    written = bytearray()

    def number(whole: int) -> None:
        while whole > 127:
            written.append(whole & 127 | 128)
            whole >>= 7
        written.append(whole)

    def value(kind: int, content: Any) -> None:
        if kind == STRUCT:
            last = 0
            for field, typed in sorted(content.items()):
                written.append((field - last) << 4 | typed[0])
                value(*typed)
                last = field
            written.append(0)
        elif kind == LIST:
            kind, elements = content
            written.append(min(len(elements), _LONG_LIST) << 4 | kind)
            if len(elements) >= _LONG_LIST:
                number(len(elements))
            for element in elements:
                value(kind, element)
        elif isinstance(content, bytes):
            if kind == _BINARY:
                number(len(content))
            written.extend(content)
        else:
            number(content << 1 ^ content >> 63)

    value(STRUCT, footer)
    file.write(written + len(written).to_bytes(4, "little") + MARK)
