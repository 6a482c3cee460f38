"""Keys every digest of a user's text, so that a list of likely words cannot be tried against what is stored."""

from array import array
from collections.abc import Iterable
from hashlib import sha256

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from xxhash import xxh3_128_digest

MARK_BYTES = 4


class Keyed:
    """A text's fast hash fills one block, and AES turns that into a value which only the secret's holder can make.

    Equal blocks have to give equal values, hence ECB. Which values are equal does not depend on the secret, so
    neither does a verdict. One of these serves one thread.
    """

    def __init__(self, secret: bytes) -> None:
        self._encrypt = Cipher(algorithms.AES(sha256(secret).digest()), modes.ECB()).encryptor().update

    def digest(self, data: bytes) -> int:
        # 53 bits survive any JSON reader, and zero is kept for "not captured".
        return int.from_bytes(self._encrypt(xxh3_128_digest(data))) >> 75 or 1

    def marks(self, hashes: Iterable[bytes]) -> bytes:
        """`MARK_BYTES` for each result of `xxh3_128_digest`. They are sorted, so that their order tells nothing."""
        return array("I", sorted(array("I", self._encrypt(b"".join(hashes)))[::4])).tobytes()
