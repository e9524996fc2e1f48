"""Whether a file holds all that its container promises. FFmpeg is made to play what it can, and does not tell."""

import io
import zlib
from collections.abc import Callable
from typing import BinaryIO, Literal

_OGG_HEADER_BYTES, _OGG_FIRST, _OGG_LAST = 27, 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MP3_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
"""Bit rates by their index in a frame's header, for MPEG-1 and for the later versions."""

CUT = "is cut short"


def fault(file: BinaryIO, demuxer: str) -> str | None:
    """What is wrong with the file, in words that follow its name."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return _FAULTS[demuxer](file, size) if demuxer in _FAULTS else None


def mp3_frame_is_cut(frame: bytes, rate: int) -> bool:
    """The one sign of a cut in an MP3 that states no length."""
    if len(frame) < 4 or frame[1] & 0b110 != 0b010:  # Another layer than III.
        return False
    first_version = rate >= 32_000
    return len(frame) < (144_000 if first_version else 72_000) * _MP3_KILOBITS[first_version][frame[2] >> 4] // rate


def _wav(file: BinaryIO, size: int) -> str | None:
    order: Literal["big", "little"] = "big" if file.read(12).startswith(b"RIFX") else "little"
    long_length = None
    while len(header := file.read(8)) == 8:
        start, length = file.tell(), int.from_bytes(header[4:], order)
        if header.startswith(b"ds64"):  # RF64 keeps its lengths here.
            long_length = int.from_bytes(file.read(16)[8:], "little")
        elif header.startswith(b"data"):
            # A writer that cannot go back states about the largest 32-bit number, signed or not.
            unknown = any(0 <= largest - length <= 1 << 16 for largest in (1 << 31, 1 << 32))
            return CUT if start + (long_length or (0 if unknown else length)) > size else None
        file.seek(start + length + length % 2)
    return None


def _wave64(file: BinaryIO, size: int) -> str | None:
    return CUT if size + 8 <= int.from_bytes(file.read(24)[16:], "little") < 1 << 62 else None  # 8 may be padding.


def _matroska(file: BinaryIO, size: int) -> str | None:
    """The file is a header and a segment. Each states its length in a number whose first byte gives its width."""
    for _ in range(2):
        first = file.read(5)[4:]
        width = 9 - int.from_bytes(first).bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(first + file.read(width - 1)) & unknown
        if length == unknown:
            return None
        if file.tell() + length > size:
            return CUT
        file.seek(length, io.SEEK_CUR)
    return None


def _ogg(file: BinaryIO, size: int) -> str | None:
    """Pages follow one another, numbered and checksummed, from those that begin a stream to one that ends it."""
    flags = _OGG_FIRST
    numbers: dict[bytes, int] = {}
    while (header := file.read(_OGG_HEADER_BYTES)).startswith(b"OggS") and len(header) == _OGG_HEADER_BYTES:
        lengths = file.read(header[26])
        body = file.read(sum(lengths))
        if len(lengths) < header[26] or len(body) < sum(lengths):
            return CUT
        if _ogg_checksum(header[:22] + bytes(4) + header[26:] + lengths + body) != header[22:26]:
            return "has a damaged page"
        if header[5] & _OGG_FIRST and not flags & _OGG_FIRST:
            return "is several Ogg files joined end to end"
        stream, number = header[14:18], int.from_bytes(header[18:22], "little")
        if number != numbers.get(stream, number):
            return "lacks a page"
        flags, numbers[stream] = header[5], number + 1
    return None if flags & _OGG_LAST else "is cut short or damaged, since its pages stop before the last"


def _ogg_checksum(page: bytes) -> bytes:
    """It is zlib's CRC with the bits in the opposite order, and with no inversion before or after."""
    return (zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)


_FAULTS: dict[str, Callable[[BinaryIO, int], str | None]] = {
    "wav": _wav,
    "w64": _wave64,
    "matroska": _matroska,
    "ogg": _ogg,
}
