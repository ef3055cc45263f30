"""The values of the explorer's controls as one state, which can be changed in one step, saved and restored."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from traitlets import TraitError

from pfplab.errors import InputError
from pfplab.files.envelope import read_envelope, write_envelope
from pfplab.files.paths import refusing_damage
from pfplab.widgets.explorer.controls import CHANGES, FITTING
from pfplab.widgets.explorer.edits import Edit
from pfplab.widgets.explorer.experiment import Method, Settings
from pfplab.widgets.explorer.inputs import Inputs

_KEY, _VERSION = "pfplab-explorer", 1
_INDEX_OF = {"data": "index", "partner": "partner_index"}


class State:
    """Keeps `controls` in step with the `inputs` on offer.

    Attributes
    ----------
    is_changing : bool
        Whether several controls are being set, so that none of them should draw.
    pinned : Method or None
    start : dict
        The values at the start.
    """

    def __init__(self, controls: dict[str, Any], inputs: Inputs) -> None:
        self._controls, self._inputs, self.is_changing = controls, inputs, False
        self.pinned: Method | None = None
        self.set({})
        self.start = self.values

    @property
    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self._controls.items()}

    @property
    def settings(self) -> Settings:
        """Controls that play no part are left out, so that moving them computes nothing."""
        values, sources = self.values, self._inputs.sources
        source = sources[values["data"]]
        used = ["index", *(name for name in CHANGES if not self._controls[name].disabled), *FITTING * source.is_photo]
        edit = {name: values[name] for name in (*used, *["column"] * bool(values["shift"]))}
        if values["blend"]:
            edit |= {"partner": sources[values["partner"]], "partner_index": values["partner_index"]}
        return Settings(Edit(source, **edit), self._method, self.pinned, values["draws"], values["layer"])

    @property
    def _method(self) -> Method:
        return Method(*(self._controls[field.name].value for field in dataclasses.fields(Method)))

    def set(self, values: Mapping[str, Any]) -> None:
        """Move several controls, and bring menus, ranges and the pin up to date."""
        controls, sources = self._controls, self._inputs.sources
        with self._changing():
            for menu, slider in _INDEX_OF.items():
                chosen = values.get(menu, controls[menu].value)
                options = tuple(name for name, source in sources.items() if menu == "data" or not source.is_photo)
                if options != controls[menu].options:
                    controls[menu].options = options
                controls[menu].value = chosen
                controls[slider].max = len(sources[chosen].x) - 1
            for name, value in values.items():
                controls[name].value = value
            for name in FITTING:
                controls[name].disabled = not sources[controls["data"].value].is_photo
        self.pinned = (self.pinned or self._method) if controls["pin"].value else None

    def save(self, path: Path) -> None:
        values, uploads = self.values, self._inputs.uploads
        used = {name: uploads[name] for name in (values["data"], values["partner"]) if name in uploads}
        content = {
            "controls": values,
            "pinned": self.pinned and dataclasses.asdict(self.pinned),
            "photos": [name for name, source in used.items() if source.is_photo],
        }
        arrays = {name: np.ascontiguousarray(source.x) for name, source in used.items()}
        write_envelope(path, _KEY, _VERSION, "settings", content, arrays)

    def restore(self, path: Path) -> None:
        """Settings that do not fit this explorer are refused, and change nothing."""
        with refusing_damage(path, "no file of the explorer's settings, or damaged"):
            content, uploads = read_envelope(path, _KEY, _VERSION, "settings")
        values = {name: tuple(v) if isinstance(v, list) else v for name, v in content["controls"].items()}
        for name, x in uploads.items():
            is_photo = name in content["photos"]
            if not (self._inputs.takes_photos if is_photo else x.shape[1:] == self._inputs.shape):
                raise InputError(f"The settings in {path} are another explorer's: {name!r} does not fit this network.")
            self._inputs.add(name, x, is_photo)
        before, pinned = self.values, self.pinned
        draws = self._controls["draws"]
        with self._changing():
            draws.options = sorted({*draws.options, values["draws"]})
        for name, value in values.items():
            with contextlib.suppress(TraitError):  # a menu refuses what it lacks, and a slider stops at its end
                self.set({name: value})
        if wrong := [name for name, value in self.values.items() if values.get(name, value) != value]:
            self.set(before)
            self.pinned = pinned
            raise InputError(
                f"The settings in {path} are another explorer's: {wrong[0]} cannot be {values[wrong[0]]!r}."
            )
        self.pinned = content["pinned"] and Method(**content["pinned"])

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        self.is_changing = True
        try:
            yield
        finally:
            self.is_changing = False
