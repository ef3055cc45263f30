"""Which Pyro guide wrote a file. Several keep ``locs`` and ``scales`` as AutoNormal does, and mean something else."""

import re
from collections.abc import Collection

from pfplab.errors import FormatError, InputError

GUIDE_KEY = re.compile(r"(?:(.*?)\.)?(locs|scales)\.(.+)")

_REMEDY = "Train with AutoNormal or AutoDiagonalNormal."
_CORRELATED = "a guide with correlations"
_FLOW = "AutoIAFNormal or another AutoNormalizingFlow, whose posterior is not normal"
# What a guide keeps beside its "locs".
_BESIDE_LOCS = {
    "prec_sqrts": f"AutoGaussian, {_CORRELATED}",
    "weights": "AutoHierarchicalNormalMessenger, whose means depend on the prior's",
    **dict.fromkeys(("scale_trils", "deps", "conds"), f"AutoStructured, {_CORRELATED}"),
}
# What a guide keeps beside its flat "loc". A buffer of a model's own has no suffix.
_BESIDE_LOC = {
    ("scale_tril_unconstrained",): f"AutoMultivariateNormal, {_CORRELATED}",
    ("scale", "scale_tril"): f"AutoMultivariateNormal or AutoLaplaceApproximation, {_CORRELATED}",
    ("scale", "cov_factor"): f"AutoLowRankMultivariateNormal, {_CORRELATED}",
    ("scale_unconstrained", "cov_factor"): f"AutoLowRankMultivariateNormal, {_CORRELATED}",
}
# A param store starts its keys with the guide's class.
_BY_CLASS = {
    "AutoStructured": "AutoStructured, which keeps its sites flat",
    "AutoLaplaceApproximation": "AutoLaplaceApproximation, which stores no variances",
    "AutoMultivariateNormal": f"AutoMultivariateNormal, {_CORRELATED}",
    "AutoDiscreteParallel": "AutoDiscreteParallel, whose sites are discrete",
}


def refuse_other_guides(keys: Collection[str]) -> None:
    """Refuse the `keys` of a file's tensors if they show a guide that is not diagonal and normal."""
    owners = {key[: match.start(2)] for key in keys if (match := GUIDE_KEY.fullmatch(key)) and match[2] == "locs"}
    for key in keys:
        if guide := _beside_locs(key, owners) or _flat_guide(key, keys) or _BY_CLASS.get(key.partition(".")[0]):
            raise FormatError(f"{key!r} is of {guide}. {_REMEDY}")


def _beside_locs(key: str, owners: Collection[str]) -> str | None:
    parts = (key.removeprefix(owner).partition(".") for owner in owners if key.startswith(owner))
    return next((_BESIDE_LOCS[field] for field, _, site in parts if site and field in _BESIDE_LOCS), None)


def _flat_guide(key: str, keys: Collection[str]) -> str | None:
    name = key.rpartition(".")[2]
    if name != "loc":
        return _FLOW if name == "_prototype_tensor" else None
    owner = key.removesuffix(name)
    if owner.startswith("AutoGuideList.") and not GUIDE_KEY.fullmatch(key) and f"{owner}scale" not in keys:
        return _BY_CLASS["AutoLaplaceApproximation"]
    return next((guide for fields, guide in _BESIDE_LOC.items() if all(owner + f in keys for f in fields)), None)


def refuse_bare_means(keys: Collection[str]) -> None:
    """Name the guide of a state dict that has no posterior, if its `keys` show one."""
    for key in keys:
        if key.endswith(".weight_unconstrained"):
            raise FormatError(
                f"{key!r} is of an AutoDelta guide, whose state dict does not record its constraints. "
                "Save the param store, with pyro.get_param_store().save(path)."
            )
        if key.rpartition(".")[2] == "loc" and key.removesuffix("loc") + "scale" not in keys:
            raise FormatError(f"{key!r} has no scale, as in {_BY_CLASS['AutoLaplaceApproximation']}. {_REMEDY}")


def which_guide(key: str, is_store: bool) -> InputError:
    """The question for the user where a file could be of several guides."""
    own = "'pyro' for AutoNormal" + " before Pyro 1.7" * is_store
    older = "" if is_store else " and for AutoNormal before Pyro 1.7"
    return InputError(
        f"{key!r} does not show which guide wrote it: AutoNormal, AutoNormalMessenger and AutoRegressiveMessenger "
        f"use the same keys for different posteriors. Name the convention: {own}, or 'pyro-exp' for "
        f"AutoNormalMessenger{older}. AutoRegressiveMessenger cannot be imported, as its scales multiply the prior's."
    )
