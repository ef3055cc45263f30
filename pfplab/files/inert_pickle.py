"""Read a pickle as data: nothing that it names is imported or called.

`pickle.Unpickler` with a restricted ``find_class`` is not enough. A few bytes can still make it allocate gigabytes
for its memo, or overflow the C stack by hashing a deeply nested key.
"""

import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

MAX_OPCODES = 1_000_000

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_LITERALS |= {"SHORT_BINSTRING", "BINSTRING", "SHORT_BINBYTES", "BINBYTES", "BYTEARRAY8", "LONG4"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False)
class Instance:
    """Stands in for an object: the full name of its class, and its attributes."""

    name: str
    state: dict[str, Any] = field(default_factory=dict, repr=False)


class Foreign(Instance):
    """Stands in for a class or a function that is not known. A pickle may hold an object of it, but not call it."""


class ForeignCallError(ValueError):
    """A pickle calls a `Foreign`, whose name is the message."""


class Attributed(dict):
    """Stands in for an OrderedDict, which may have attributes too, such as a state dict's ``_metadata``."""

    state: dict[str, Any]


def interpret(content: IO[bytes], find: Callable[[str], Any], persistent: Callable[[Any], Any]) -> Any:
    """The value in the next pickle of a stream, of protocol 2 to 5.

    `find` gives the stand-in for a dotted name, or a `Foreign`; only these stand-ins are ever called. `persistent`
    resolves references to data outside the pickle. A damaged pickle raises ValueError, TypeError or LookupError.
    """
    machine = _Machine(find, persistent)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if count == MAX_OPCODES:
            raise ValueError(f"its pickle is longer than the limit of {MAX_OPCODES:,} steps")
        machine.step(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, find: Callable[[str], Any], persistent: Callable[[Any], Any]) -> None:
        self.find, self.persistent = find, persistent
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.marked.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self.pop(1) if opcode == "APPEND" else self.pop_marked()
                if not isinstance(self.stack[-1], Instance):
                    list.extend(self.stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self.pop(2) if opcode == "SETITEM" else self.pop_marked()
                entries = {} if isinstance(self.stack[-1], Instance) else self.stack[-1]
                for key, value in zip(items[::2], items[1::2], strict=True):
                    dict.__setitem__(entries, _as_key(key, len(entries)), value)
            case "BUILD":
                state = self.stack.pop()
                if not isinstance(self.stack[-1], Instance | Attributed):
                    raise ValueError("its pickle sets attributes on something that has none")
                self.stack[-1].state = state if isinstance(state, dict) else {}
            case _:
                value = self.make(opcode, argument)  # first, since it may switch to another stack
                self.stack.append(value)

    def make(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLE_LENGTHS:
            return self.pop(_TUPLE_LENGTHS[opcode])
        match opcode:
            case "TUPLE":
                return self.pop_marked()
            case "EMPTY_LIST":
                return []
            case "EMPTY_SET":
                return Instance("builtins.set")
            case "FROZENSET":
                return Instance("builtins.frozenset", {"items": self.pop_marked()})
            case "EMPTY_DICT":
                return {}
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "GLOBAL" | "INST":
                stand_in = self.find(argument.replace(" ", "."))
                return stand_in if opcode == "GLOBAL" else _call(stand_in, self.pop_marked())
            case "STACK_GLOBAL":
                return self.find(".".join(self.pop(2)))
            case "REDUCE" | "NEWOBJ":
                stand_in, arguments = self.pop(2)
                is_object = opcode == "NEWOBJ" and isinstance(stand_in, Foreign)
                return Instance(stand_in.name) if is_object else _call(stand_in, arguments)
            case "BINPERSID":
                return self.persistent(self.stack.pop())
        raise ValueError(f"its pickle uses {opcode}, which tensors, numbers, text, lists and dicts do not need")

    def pop(self, count: int) -> tuple[Any, ...]:
        return tuple([self.stack.pop() for _ in range(count)][::-1])

    def pop_marked(self) -> tuple[Any, ...]:
        items, self.stack = self.stack, self.marked.pop()
        return tuple(items)


def _call(stand_in: Any, arguments: Any) -> Any:
    if isinstance(stand_in, Foreign):
        raise ForeignCallError(stand_in.name)
    if not isinstance(arguments, tuple) or len(arguments) > 16:
        raise ValueError("its pickle makes a malformed call")
    return stand_in(*arguments)


def _as_key(key: Any, position: int) -> str | int:
    """A key that hashes quickly and cannot be made to collide. Any other names no parameter, and is replaced."""
    if (isinstance(key, str) and len(key) <= 500) or (isinstance(key, int) and key.bit_length() < 61):
        return key
    return f"<{type(key).__name__} key {position}>"


def is_replaced(key: str | int) -> bool:
    """Whether a dict's `key` stands for one that was not kept."""
    return isinstance(key, str) and bool(re.fullmatch(r"<\w+ key \d+>", key))
