"""The files that ``torch.save`` writes, read without torch and without executing their pickle."""

import io
import math
import re
import zipfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfplab.errors import FormatError
from pfplab.files.inert_pickle import Attributed, Foreign, ForeignCallError, Instance, interpret
from pfplab.files.paths import PathLike, as_path, open_file, open_member, read_up_to, refusing_damage

MAX_BYTES = 1 << 30
MAX_PICKLE_BYTES = 8 << 20
#: Compression and zero strides let a small file describe huge arrays: this is how many times its size they may take.
MAX_EXPANSION = 100
DAMAGED = "truncated, damaged or not a checkpoint"
#: The name of the `Instance` that stands for a tensor that NumPy cannot hold.
UNREAD_TENSOR = "torch._utils._rebuild_tensor_v2"

_ALWAYS_ALLOWED_BYTES = 32 << 20
_MAX_RANK = 8
_REMEDY = "Save tensors alone, with torch.save(model.state_dict(), path) or pyro.get_param_store().save(path)."
_STORAGE_CODES = {
    "torch.DoubleStorage": "f8",
    "torch.FloatStorage": "f4",
    "torch.HalfStorage": "f2",
    "torch.BFloat16Storage": "u2",
    "torch.LongStorage": "i8",
    "torch.IntStorage": "i4",
    "torch.ShortStorage": "i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "b1",
    # Of these, only the size of an entry matters.
    "torch.ComplexDoubleStorage": "V16",
    "torch.ComplexFloatStorage": "V8",
    "torch.QInt32Storage": "V4",
    **{f"torch.{kind}Storage": "V1" for kind in ("QInt8", "QUInt8", "QUInt2x4", "QUInt4x2", "storage.Untyped")},
}
# Newer types have an untyped storage, and each tensor names its own.
_UNTYPED_CODES = {"torch.uint16": "u2", "torch.uint32": "u4", "torch.uint64": "u8"}
# Calls that only make data. Each gives an `Instance`, as does a tensor that is sparse, quantised or complex.
_DATA = re.compile(
    r"(torch|pyro)\.distributions\.constraints\._[A-Z][A-Za-z]{1,40}"
    r"|torch\.(device|serialization\._get_layout|_utils\._rebuild_\w+|[\w.]*Tensor|nn\.parameter\.Parameter)"
    r"|(builtins|__builtin__)\.(set|frozenset|complex|bytes|bytearray|range|xrange|slice)|_codecs\.encode"
    r"|collections\.(Counter|deque)|types\.SimpleNamespace|pathlib\.[\w.]*Path|datetime\.\w+"
    r"|numpy\.(dtype|_?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer))"
    r"|numpy\.(random\.[\w.]+|ma\.core\._mareconstruct)|decimal\.Decimal|fractions\.Fraction|random\.Random"
    r"|pandas\.([\w.]+\.)?([A-Z]\w*|_new_\w+|_\w*unpickle\w*|new_block\w*)|(zoneinfo|pytz|dateutil\.tz)\.[\w.]+"
    r"|pyarrow\.lib\.(_restore_\w+|type_for_alias|py_buffer|chunked_array)|torch\.(_C\.)?Generator"
    r"|sklearn\.[\w.]+\.([A-Z]\w*|newObj)|copy_?reg\._reconstructor|functools\.partial"
)
# The first pickle of a file that is no zip archive, as before PyTorch 1.6.
_STREAM_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."


def read_torch_archive(path: PathLike) -> Any:
    """The saved object, with read-only arrays for tensors and an `Instance` for any other object."""
    path = as_path(path)
    with open_file(path) as stream:
        start = stream.peek(32)[:32]
        is_stream = start.startswith(b"\x80") and _STREAM_MAGIC in start
        if not (is_stream or start.startswith(b"PK")):
            raise FormatError(
                f"{path} is not a zip archive from torch.save. "
                + (
                    "It is a bare pickle: if you trust it, load it and save it again with torch.save."
                    if start.startswith(b"\x80")
                    else "For a file that pfp.save wrote use pfp.load."
                )
            )
        with refusing_damage(path, DAMAGED):
            try:
                content = _StreamReader(path).read(stream) if is_stream else _ZipReader(path).read(stream)
            except ForeignCallError as call:
                raise FormatError(
                    f"{path} names {str(call)[:200]!r} as code to call, which no tensor or plain value needs. "
                    f"Nothing was run. {_REMEDY}"
                ) from None
    if isinstance(content, Instance):
        raise FormatError(
            f"{path} holds a whole object of the class {content.name[:200]!r}. Nothing was run. {_REMEDY}"
        )
    return content


def unpacked_limit(path: Path) -> int:
    """How many bytes the content of the archive at `path` may take."""
    return min(MAX_BYTES, max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size))


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """NumPy has no bfloat16; it is the upper half of a float32."""
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


@dataclass(frozen=True)
class _StorageType:
    code: str


@dataclass(frozen=True, eq=False)
class _Storage:
    values: np.ndarray


class _Reader(ABC):
    """The stand-ins for what a checkpoint's pickle names."""

    byte_order = "<"

    def __init__(self, path: Path) -> None:
        self.path, self.limit = path, unpacked_limit(path)
        self.spent = {"records": 0, "tensors": 0}
        self.storages: dict[tuple[str, str], _Storage] = {}

    @abstractmethod
    def values(self, key: str, code: str, count: int) -> np.ndarray:
        """The numbers of one storage."""

    def find(self, name: str) -> Any:
        if name in _STORAGE_CODES:
            return _StorageType(_STORAGE_CODES[name])
        match name:
            case "collections.OrderedDict" | "collections.defaultdict":
                return lambda *_: Attributed()
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return self.tensor
            case "torch._utils._rebuild_tensor_v3":
                return self.untyped_tensor
            case "torch._tensor._rebuild_from_type_v2":
                return lambda rebuild, _, arguments, __: rebuild(*arguments)
            case "torch.Size" | "torch._utils._rebuild_device_tensor_from_cpu_tensor":
                return lambda value, *_: value
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return (lambda *_: Instance(name)) if _DATA.fullmatch(name[:200]) else Foreign(name)

    def spend(self, what: str, size: int) -> None:
        self.spent[what] += size
        if self.spent[what] > self.limit:
            raise FormatError(
                f"The {what} in {self.path} would take more than {self.limit >> 20:,} MiB, the limit for a file "
                "of its size. It is damaged, or holds more than a network's parameters."
            )

    def storage(self, reference: Any) -> _Storage | Instance:
        match reference:
            case ("storage", _StorageType(code), str(key), str(), int(count), *view) if not any(view):
                if (key, code) not in self.storages:
                    self.storages[key, code] = _Storage(self.values(key, code, count))
                return self.storages[key, code]
            case ("module", Foreign() as kind, *_):  # a class with its source, in a file that is no zip archive
                return kind
        raise ValueError("a reference to a storage is malformed")

    def untyped_tensor(
        self, storage: Any, offset: Any, shape: Any, strides: Any, _grad: Any, _hooks: Any, dtype: Any, *flags: Any
    ) -> np.ndarray | Instance:
        if not (isinstance(storage, _Storage) and isinstance(dtype, Foreign) and dtype.name in _UNTYPED_CODES):
            return Instance(UNREAD_TENSOR)
        values = storage.values.view(self.byte_order + _UNTYPED_CODES[dtype.name])
        return self.tensor(_Storage(values), offset, shape, strides, flags=any(flags))

    def tensor(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        _grad: Any = None,
        _hooks: Any = None,
        flags: Any = None,
    ) -> np.ndarray | Instance:
        if flags or (isinstance(storage, _Storage) and storage.values.dtype.kind == "V"):
            return Instance(UNREAD_TENSOR)
        if not (isinstance(storage, _Storage) and _are_counts(shape) and _are_counts(strides)):
            raise ValueError("a tensor's description is malformed")
        if not _are_counts((offset,)) or len(shape) != len(strides):
            raise ValueError("a tensor's offset or strides are malformed")
        values = storage.values
        self.spend("tensors", math.prod(max(length, 1) for length in shape) * values.itemsize)
        if 0 in shape:
            return np.empty(shape, values.dtype)
        if offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) >= values.size:
            raise ValueError(f"a tensor of shape {shape} reaches outside its storage")
        steps = [stride * values.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(values[offset:], shape, steps, writeable=False)


class _ZipReader(_Reader):
    """A zip archive, with the pickle and each storage as a record."""

    def read(self, stream: Any) -> Any:
        with zipfile.ZipFile(stream) as self.archive:
            names = self.archive.namelist()
            pickles = [name for name in names if re.fullmatch(r"[^/]+/data\.pkl", name)]
            if len(pickles) != 1:
                raise FormatError(f"{self.path} is a zip archive, but not one from torch.save. Unpack it first.")
            self.prefix = pickles[0].removesuffix("data.pkl")
            if not any(entry.CRC for entry in self.archive.infolist()):  # torch can be told to write none
                for entry in self.archive.infolist():
                    del entry.CRC
            order = bytes(self.record("byteorder", 6)) if f"{self.prefix}byteorder" in names else b"little"
            self.byte_order = {b"little": "<", b"big": ">"}[order]
            return interpret(io.BytesIO(self.record("data.pkl", MAX_PICKLE_BYTES)), self.find, self.storage)

    def values(self, key: str, code: str, count: int) -> np.ndarray:
        dtype = np.dtype(self.byte_order + code)
        return _numbers(self.record(f"data/{key}", count * dtype.itemsize), dtype, count)

    def record(self, name: str, max_bytes: int) -> bytearray:
        entry = self.archive.getinfo(self.prefix + name)
        if entry.file_size > max_bytes:
            raise ValueError(f"{name} has {entry.file_size:,} bytes, and the limit is {max_bytes:,}")
        self.spend("records", entry.file_size)
        with open_member(self.archive, entry.filename) as stream:
            return read_up_to(stream, entry.file_size + 1)


class _StreamReader(_Reader):
    """Three pickles of a header, the object, a list of its storages, and then each storage after its length."""

    def read(self, stream: Any) -> Any:
        if self.path.stat().st_size > MAX_BYTES:
            raise FormatError(f"{self.path} is larger than {MAX_BYTES >> 30} GiB, the limit for a checkpoint.")
        content = io.BytesIO(stream.read())
        *_, value, keys = (interpret(content, self.find, self.storage) for _ in range(5))
        waiting = {key: (code, storage.values) for (key, code), storage in self.storages.items()}
        for key in keys:
            (code, values), count = waiting.pop(key), int.from_bytes(content.read(8), "little")
            dtype = np.dtype(f"<{code}")
            if count != len(values):
                raise ValueError("a storage has another length than its tensors say")
            values[:] = _numbers(content.read(count * dtype.itemsize), dtype, count)
        if waiting:
            raise ValueError("a storage is missing")
        return value

    def values(self, key: str, code: str, count: int) -> np.ndarray:
        """An array that `read` fills in the end."""
        self.spend("records", abs(count) * np.dtype(code).itemsize)
        return np.zeros(count, np.float32 if code == "u2" else code)


def _numbers(content: bytes | bytearray, dtype: np.dtype, count: int) -> np.ndarray:
    values = np.frombuffer(content, dtype, count).astype(dtype.newbyteorder("="), copy=False)
    return from_bfloat16(values) if values.dtype == np.uint16 else values


def _are_counts(values: Any) -> bool:
    return (
        isinstance(values, tuple)
        and len(values) <= _MAX_RANK
        and all(type(value) is int and 0 <= value < 1 << 56 for value in values)
    )
