"""Messages as msgpack, with arrays in one of GR00T's two encodings or in openpi's.

Only plain numbers are decoded. The msgpack-numpy package, whose format GR00T uses, would unpickle other kinds.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from tokenize import TokenError
from typing import Any, BinaryIO, Literal

import msgpack
import numpy as np

from potvla.errors import PotvlaError

SIZE_LIMIT = 32 * 2**20
Dialect = Literal["groot", "groot-npy", "openpi"]
"""``groot`` is msgpack-numpy's. GR00T up to the tag n1.7-release uses ``groot-npy``: the bytes of a .npy file."""
_NPY_MARKER = "__ndarray_class__"
_MALFORMED = (ValueError, TypeError, KeyError, SyntaxError, TokenError, msgpack.UnpackException)


def pack_message(message: Any, dialect: Dialect = "groot") -> bytes:
    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if dialect == "groot-npy":
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            return {_NPY_MARKER: True, "as_npy": buffer.getvalue()}
        array = {b"shape": value.shape, b"data": np.ascontiguousarray(value).data}
        if dialect == "openpi":
            return {b"__ndarray__": True, b"dtype": value.dtype.str, **array}
        return {b"nd": True, b"type": value.dtype.str, b"kind": b"", **array}

    return msgpack.packb(message, default=encode)


def unpack_message(data: bytes | memoryview) -> Any:
    return unpack_with_dialect(data)[0]


def unpack_with_dialect(data: bytes | memoryview) -> tuple[Any, Dialect]:
    """Return the message, and the GR00T dialect in which its sender can read a reply."""
    dialect: Dialect = "groot"

    def decode(entry: dict[Any, Any]) -> Any:
        nonlocal dialect
        dialect = "groot-npy" if _NPY_MARKER in entry else dialect
        return _decode(entry)

    if len(data) > SIZE_LIMIT:
        raise PotvlaError(f"the message is larger than the limit of {SIZE_LIMIT // 2**20} MB")
    try:
        message = msgpack.unpackb(data, object_hook=decode, max_array_len=100_000, max_map_len=10_000)
    except _MALFORMED as error:
        raise PotvlaError(f"expected a msgpack message: {error!r:.200}") from None
    return message, dialect


def iter_messages(file: BinaryIO) -> Iterator[dict[str, Any]]:
    """Yield the maps that were packed consecutively into ``file``, up to the last complete one."""
    with suppress(*_MALFORMED):
        yield from takewhile(lambda entry: isinstance(entry, dict), msgpack.Unpacker(file, object_hook=_decode))


def _decode(entry: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in entry:
        return entry[b"data"]
    if _NPY_MARKER in entry:
        return _decode_npy(entry["as_npy"])
    if b"nd" not in entry and b"__ndarray__" not in entry:
        return entry
    name = entry[b"type"] if b"nd" in entry else entry[b"dtype"]
    if not isinstance(name, str) or np.dtype(name).kind not in "biuf":
        raise ValueError("expected an array of plain numbers")
    return np.frombuffer(entry[b"data"], np.dtype(name)).reshape(entry.get(b"shape", ()))


def _decode_npy(content: bytes) -> np.ndarray:
    """Unlike ``np.load``, it allocates nothing for a header that claims more data than there is."""
    file = io.BytesIO(content)
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError("expected .npy format 1.0")
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "biuf":
        raise ValueError("expected an array of plain numbers")
    return np.frombuffer(content, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran_order else "C")
