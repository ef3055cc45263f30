"""A benchmark as JSON. The format is flat, so that a C program on a board can print it too."""

import json
from typing import Any

from pfplab.analysis.speed.ablating import Ablation, VariantTiming
from pfplab.analysis.speed.methods import Measurement
from pfplab.analysis.speed.profiling import Profile
from pfplab.checks import as_int, as_number, as_positive
from pfplab.errors import FormatError, InputError
from pfplab.files.cache import atomic_write
from pfplab.files.paths import PathLike, as_path, open_content, read_up_to
from pfplab.results.timing import Timing

FORMAT, VERSION = "pfplab-benchmark", 1
_MAX_BYTES = 1 << 24
_KINDS: dict[type, str] = {str: "text", dict: "an object", list: "a list", bool: "true or false"}


def write(fields: dict[str, Any], path: PathLike) -> None:
    """Write the `fields` of a `Benchmark`, atomically."""
    content: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    content |= {name: fields[name] for name in ("model", "cpu", "threads", "versions", "peak", "skipped")}
    content |= {name: fields[name] for name in ("tuned", "covariance") if fields[name]}
    content["results"] = list(map(_flat, fields["measurements"]))
    if (profile := fields["profile"]) is not None:
        content["profile"] = {name: value for name, value in vars(profile).items() if value is not False}
    if fields["ablation"] is not None:
        content["ablation"] = list(map(_flat, fields["ablation"].trials))
    with atomic_write(as_path(path)) as temporary:
        temporary.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read(path: PathLike) -> tuple[Any, ...]:
    """The fields of the `Benchmark` in a file, in order. Unknown keys are ignored."""
    path = as_path(path)
    with open_content(path) as stream:
        text = read_up_to(stream, _MAX_BYTES)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not JSON ({error}). Give a file that `pfplab bench` wrote.") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise FormatError(f"{path} is not a benchmark. Give a file that `pfplab bench` wrote.")
    if content.get("version") != VERSION:
        raise FormatError(f"{path} has version {content.get('version')!r}, not {VERSION}. Upgrade pfplab to read it.")
    try:
        return _fields(content)
    except (KeyError, InputError, OverflowError) as error:
        cause = f"The key {error} is missing." if isinstance(error, KeyError) else error
        raise FormatError(f"{path} is damaged. {cause} Run the benchmark again.") from error


def _flat(row: Measurement | VariantTiming) -> dict[str, Any]:
    fields = {name: value for name, value in row._asdict().items() if name != "timing" and value is not None}
    return fields | row.timing._asdict()


def _fields(content: dict[str, Any]) -> tuple[Any, ...]:
    measurements = tuple(
        Measurement(
            _typed(row["method"], str, "method"),
            as_int(row["batch_size"], "batch_size"),
            _timing(row),
            None if row.get("draws") is None else as_int(row["draws"], "draws"),
            None if row.get("multiply_adds") is None else as_int(row["multiply_adds"], "multiply_adds", minimum=0),
        )
        for row in _rows(content, "results")
    )
    if len({(m.label, m.batch_size) for m in measurements}) < len(measurements):
        raise InputError("A method has two results for one batch size.")
    if {m.batch_size for m in measurements} != {m.batch_size for m in measurements if m.method == "pfp"}:
        raise InputError("Every batch size needs a result for the method 'pfp'.")
    return (
        _typed(content["model"], str, "model"),
        _typed(content["cpu"], str, "cpu"),
        as_int(content["threads"], "threads"),
        _typed(content["versions"], dict, "versions"),
        measurements,
        None if content.get("peak") is None else as_positive(content["peak"], "peak"),
        _typed(content.get("skipped") or {}, dict, "skipped"),
        None if content.get("profile") is None else _profile(_typed(content["profile"], dict, "profile")),
        None if content.get("ablation") is None else Ablation(tuple(map(_trial, _rows(content, "ablation")))),
        _tuned(content),
        None if content.get("covariance") is None else _typed(content["covariance"], str, "covariance"),
    )


def _profile(content: dict[str, Any]) -> Profile:
    whole = {name: as_positive(seconds, "whole") for name, seconds in _typed(content["whole"], dict, "whole").items()}
    stored = _typed(content["operators"], dict, "operators")
    operators = {
        name: {label: as_number(time, label, minimum=0) for label, time in _typed(stored[name], dict, name).items()}
        for name in whole
    }
    if not whole:
        raise InputError("The profile is empty.")
    return Profile(as_int(content["batch_size"], "batch_size"), operators, whole, _tuned(content))


def _tuned(content: dict[str, Any]) -> bool:
    return _typed(content.get("tuned", False), bool, "tuned")


def _trial(row: dict[str, Any]) -> VariantTiming:
    study, variant = (_typed(row[key], str, key) for key in ("study", "variant"))
    size, threads = (as_int(row[key], key) for key in ("batch_size", "threads"))
    return VariantTiming(study, variant, size, _timing(row), threads, as_number(row["error"], "error", minimum=0))


def _rows(content: dict[str, Any], key: str) -> list[dict[str, Any]]:
    if not (rows := _typed(content[key], list, key)):
        raise InputError(f"{key} is empty.")
    return [_typed(row, dict, f"Each entry of {key}") for row in rows]


def _timing(row: dict[str, Any]) -> Timing:
    return Timing(*(as_positive(row[key], key) for key in Timing._fields))


def _typed(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{what} must be {_KINDS[kind]}, but is {value!r:.40}.")
    return value
