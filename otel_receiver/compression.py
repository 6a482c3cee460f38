"""zstd, which Python has had itself since 3.14."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["unzstd", "zstd"]


def unzstd(frame: bytes, most: int) -> bytes | None:
    """None if it is damaged, or holds more bytes than that."""
    decompressor = zstd.ZstdDecompressor()
    try:
        data = decompressor.decompress(frame, most)
    except zstd.ZstdError:
        return None
    return data if decompressor.eof else None
