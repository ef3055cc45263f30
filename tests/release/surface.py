"""The public names and the command line as plain data, and what would break a program that uses them."""

import ast
import functools
import inspect
import io
import re
from contextlib import redirect_stdout, suppress

from pfplab import layers
from pfplab.cli import main

#: Arguments whose default may become a better method. A record holds only that they have one.
FREE_DEFAULTS = {"covariance", "covariances", "--covariance"}

_PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "pfplab"


@functools.cache
def members(cls):
    """The methods, properties and fields of a class, and the attributes that its code gives an instance."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for node in ast.walk(ast.parse(inspect.getsource(base))):
            match node:
                case ast.Attribute(value=ast.Name("self"), attr=name, ctx=ast.Store()):
                    names.add(name)
                case ast.Call(func=ast.Attribute(attr="__setattr__"), args=[ast.Name("self"), ast.Constant(name), _]):
                    names.add(name)
    return {name for name in names if not name.startswith("_") or name in _PROTOCOLS}


def arguments(value):
    """The arguments as source text. `...` stands for a default whose value is not held."""
    function = value.__init__ if inspect.isclass(value) and issubclass(value, layers.Layer) else value
    bare = [
        each.replace(annotation=each.empty, default=_held_default(each))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return re.sub(r"=Ellipsis\b", "=...", str(inspect.Signature(bare))[1:-1])


def _held_default(parameter):
    is_held = parameter.name not in FREE_DEFAULTS and _is_plain(parameter.default)
    return parameter.default if is_held or parameter.default is parameter.empty else ...


def _is_plain(value):
    if type(value) is tuple:  # a named one is no literal
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def broken_calls(then, now):
    """How calls that suited the `arguments` of then would fail, or mean something else, now."""
    old, new = (inspect.signature(eval(f"lambda {text}: None")).parameters for text in (then, now))
    for position, (name, was) in enumerate(old.items()):
        if name not in new:
            yield f"{name} is gone"
        elif new[name].kind != was.kind:
            yield f"{name} is no longer {was.kind.description}"
        elif was.kind in _POSITIONAL and list(new).index(name) != position:
            yield f"{name} has moved"
        elif was.default is not was.empty and new[name].default is was.empty:
            yield f"{name} has lost its default"
        elif was.default not in (was.empty, ..., new[name].default):
            yield f"the default of {name} is no longer {was.default!r}"
    for name, added in new.items():
        if name not in old and added.default is added.empty and added.kind not in _VARIADIC:
            yield f"{name} is new and has no default"


def command_line():
    """Each command, flag and positional argument that `--help` gives, as in "demo --out" and "predict #2"."""
    overview = _help()
    found = dict(_options(overview["Options"]))
    for command in (entry.split()[0] for entry in overview["Commands"]):
        sections = _help(command)
        positional = ((f"#{place}", _usage(entry)) for place, entry in enumerate(sections.get("Arguments", []), 1))
        found[command] = {}
        found |= {f"{command} {name}": usage for name, usage in (*positional, *_options(sections["Options"]))}
    return found


def _help(*command):
    """The entries under each heading, each on one line."""
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([*command, "--help"])
    text = re.sub(r"\n {3,}", "  ", re.sub(r"(?<=\w-)\n {3,}", "", printed.getvalue()))
    return {heading: body.splitlines() for heading, body in re.findall(r"^(\w+):\n((?:  .*\n)+)", text, re.MULTILINE)}


def _options(entries):
    for entry in entries:
        words = entry.strip().split("  ")[0].replace(",", " ").replace(" / ", " ").split()
        usage = {"takes a value": not words[-1].startswith("-"), **_usage(entry)}
        for flag in (word for word in words if word.startswith("-")):
            yield flag, {key: value for key, value in usage.items() if key != "default" or flag not in FREE_DEFAULTS}


def _usage(entry):
    default = re.search(r"\[default: +([^ (][^;\]]*)", entry)  # one in brackets is prose
    return {"required": bool(re.search(r"required\]$", entry))} | ({"default": default[1]} if default else {})
