"""The noise of a Pyro model's normal likelihood, in the units of the module's output. Importing this loads Pyro."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.distributions import Normal, biject_to

from pfplab.importers.libraries.pyro.models import GuideSite, PyroModel
from pfplab.importers.returned import affine_slope, entrywise
from pfplab.names import listed

_PROBES = 8
_MAX_LATENTS = 4096
# Quasi-random points for each target, unless that would take more numbers than the budget, and numbers held at once.
_MOST_POINTS, _FEWEST_POINTS, _BUDGET, _CHUNK = 1 << 15, 1 << 9, 1 << 26, 1 << 22


class _UnreadError(Exception):
    """Why the model gives no noise."""


def likelihood_noise(model: PyroModel, guide: Mapping[str, GuideSite]) -> tuple[np.ndarray | None, str]:
    """The noise's standard deviation √E[scale²] for each target, and a note. If it is unknown, None and the cause."""
    try:
        with model.running():
            others = [name for name in model.sites(_values(guide, {})) if name not in guide]
            if len(others) != 1:
                cause = f"Any of the sites {listed(others)} may be the likelihood, so no noise was read."
                return None, cause * bool(others)
            likelihood = _Likelihood(model, guide, others[0])
            slope = likelihood.output_slope()
            std = slope * np.sqrt(likelihood.mean_variance(len(slope)))
    except _UnreadError as cause:
        return None, str(cause)
    except Exception as error:  # the model is the user's code, and runs on other values than in training
        return None, f"Running the model to read its noise failed with {error!r:.300}."
    std = std[:1] if np.allclose(std, std[0], rtol=1e-6, atol=0) else std
    units = "" if np.allclose(slope, 1) else ", in the units of the module's output"
    shown = np.round(std, 6).tolist()
    return std, f"The noise is that of the likelihood {others[0]!r}{units}: a standard deviation of {shown}."


def _values(guide: Mapping[str, GuideSite], shifts: Mapping[str, Any]) -> dict[str, Any]:
    """Each site's value, where its unconstrained mean is moved by its entry of `shifts`."""
    return {name: biject_to(site.support)(site.mean + shifts.get(name, 0)) for name, site in guide.items()}


class _Likelihood:
    """The site `name` of a model that is running."""

    def __init__(self, model: PyroModel, guide: Mapping[str, GuideSite], name: str) -> None:
        self.model, self.guide, self.name = model, guide, name
        self.rng = np.random.default_rng(0)
        site = model.sites(_values(guide, {}))[name]
        if not isinstance(found := entrywise(site["fn"]), Normal):
            raise _UnreadError(f"The likelihood {name!r} is a {type(found).__name__}, so it gives no normal noise.")
        self.observed, self.size = {name: site["value"]}, found.loc.numel()

    def scale(self, shifts: Mapping[str, Any], model: PyroModel | None = None) -> torch.Tensor:
        sites = (model or self.model).sites(_values(self.guide, shifts) | self.observed)
        return entrywise(sites[self.name]["fn"]).scale

    def normals(self, site: GuideSite) -> torch.Tensor:
        return torch.as_tensor(self.rng.standard_normal(site.mean.shape)).to(site.mean)

    def output_slope(self) -> np.ndarray:
        """|b| for each target, where the module's output is a + b·loc.

        The weights are perturbed far beyond their posterior, so that a nonlinear relation shows.
        """
        widths = {name: site.std + (site.mean.square().mean().sqrt() or 1) for name, site in self.guide.items()}
        pairs = []
        for probe in range(_PROBES):
            model = self.model.on_other_input() if probe % 2 else self.model
            shifts = {name: widths[name] * self.normals(site) for name, site in self.guide.items()}
            pairs.append(model.loc_and_outputs(self.name, _values(self.guide, shifts)))
        locs = torch.cat([loc.flatten() for loc, _ in pairs])
        for outputs in zip(*(outputs for _, outputs in pairs), strict=True):
            output = torch.cat(outputs)
            if output.numel() == len(locs) and (slope := affine_slope(locs.reshape(output.shape), output)) is not None:
                return slope
        raise _UnreadError(
            f"The module's output is not the loc of the likelihood {self.name!r}, nor a scaled and shifted copy of "
            "it, so the likelihood's noise is not the output's and was not read."
        )

    def mean_variance(self, targets: int) -> np.ndarray:
        """E[scale²] of each target, over the independent entries of the sites that the scale depends on."""
        start = {name: site.std * self.normals(site) for name, site in self.guide.items()}
        scale = self.scale(start)
        rows = torch.stack([scale, self.scale(start, self.model.on_other_input())]).reshape(-1, targets)
        if not torch.allclose(rows, rows[0], rtol=1e-6, atol=0):
            raise _UnreadError(
                f"The noise of the likelihood {self.name!r} depends on the input, and was not read. "
                "To keep it, let the module return Normal(mean, scale)."
            )

        def influential(names: list[str]) -> list[str]:
            moved = {name: self.guide[name].std * self.normals(self.guide[name]) for name in names}
            if torch.equal(self.scale(start | moved), scale):
                return []
            half = len(names) // 2
            return influential(names[:half]) + influential(names[half:]) if half else names

        sites = {name: self.guide[name] for name in influential(list(self.guide))}
        sizes = [site.mean.numel() for site in sites.values()]
        if not sites:
            return rows[0].double().numpy(force=True) ** 2
        if sum(sizes) > _MAX_LATENTS:
            raise _UnreadError(
                f"The noise of the likelihood {self.name!r} depends on more than {_MAX_LATENTS:,} random values, "
                f"those of {listed([*sites])}, and was not read."
            )

        def variance(normals: torch.Tensor) -> torch.Tensor:
            parts = zip(sites.items(), normals.split(sizes), strict=True)
            shifts = {name: site.std * part.reshape(site.mean.shape).to(site.mean) for (name, site), part in parts}
            return self.scale(shifts).reshape(-1, targets)[0].double().cpu() ** 2

        width = max(self.size, sum(sizes))
        try:
            batched = torch.vmap(variance, randomness="same", chunk_size=max(1, _CHUNK // width))
            return _expectation(batched, sum(sizes), _BUDGET // width)
        except RuntimeError:  # vmap cannot run a model that branches on a site, or writes it into a tensor
            return _expectation(lambda rows: torch.stack([*map(variance, rows)]), sum(sizes), _FEWEST_POINTS)


def _expectation(positive: Callable[[torch.Tensor], torch.Tensor], dimensions: int, points: int) -> np.ndarray:
    """E[f(z)] for z ~ N(0, I), where `positive` gives a row of values f for each row z, from about `points` rows.

    E[f(z)] = E[f(z + g)·exp(-g·z - |g|²/2)] for any g. With the slope of log f as g, Sobol points give the exact
    value for any product or ratio of log-normal sites, whose heavy tail they would otherwise miss.
    """
    steps = torch.eye(dimensions, dtype=torch.float64)
    slopes = ((positive(steps).log() - positive(-steps).log()) / 2).nan_to_num(0, 0, 0)
    tilts, of_target = slopes.T.unique(dim=0, return_inverse=True)
    count = int(np.clip(1 << (points // len(tilts)).bit_length(), _FEWEST_POINTS, _MOST_POINTS))
    uniform = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=0).draw(count, dtype=torch.float64)
    z = torch.special.ndtri(uniform.clamp(2**-31, 1 - 2**-31))
    means = torch.stack([torch.exp(-z @ g - g @ g / 2) @ positive(z + g) / count for g in tilts])
    return means[of_target, torch.arange(len(of_target))].numpy()
