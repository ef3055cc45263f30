"""What all figures of one run share: models, data, sizes, the seed, and the logits computed so far."""

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pfplab.checks import as_choice, as_flag, as_int
from pfplab.compiler import compile, compile_sampler
from pfplab.covariance import as_mode
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import InputError
from pfplab.figures import data as sets
from pfplab.figures.baselines import Baseline, Computed, as_baselines
from pfplab.figures.data import ROLES, Dataset, NotApplicableError
from pfplab.figures.store import cached
from pfplab.files.downloads import Download, at_hand
from pfplab.files.envelope import Arrays
from pfplab.importers.paper import PAPER_MODELS, load_paper_model
from pfplab.metrics.classes import as_labels
from pfplab.models.named import load
from pfplab.names import Names, as_positions, class_numbers, listed
from pfplab.network import Network, as_inputs, as_network
from pfplab.network.memory import digest
from pfplab.network.scale import warn_about_scale
from pfplab.network.tasks import without_softmax
from pfplab.prediction import Prediction, predict
from pfplab.prediction.outputs import ScaledGaussian
from pfplab.propagation import head_of_pass

T = TypeVar("T")

_TITLES = {
    "lenet5": "LeNet-5",
    "mlp": "MLP",
    "resnet": "ResNet",
    "ternary": "Ternary LeNet-5",
    "paper-lenet5": "Paper's LeNet-5",
    "paper-mlp": "Paper's MLP",
}


class Study:
    """The models and data that figures are made of.

    Parameters
    ----------
    models : Network, name or path, a list of names or paths, or a mapping from titles to any of these
        A figure with room for one model shows the first.
    familiar, ambiguous, unfamiliar : Dataset or str, optional
        A name is that of a test set: "mnist", "fashion-mnist", "notmnist", "cifar10" or "svhn".
        Without `familiar` they are MNIST, Ambiguous-MNIST and Fashion-MNIST; the first and the last swap for models
        that have learnt Fashion-MNIST. Blends stand in for `ambiguous`.
    quick : bool
        Use few examples and draws.
    seed : int
    download : bool
        Fetch the whole data sets and the paper's checkpoints if they are not at hand.
    covariance : str
        The mode of "PFP". Figures that compare methods show the published one, "diagonal", beside it.
    baselines : mapping, optional
        Outside methods by name, such as an ensemble. Each is a function from a NumPy batch to logits, or the logits
        by role, as in ``{"familiar": a, "unfamiliar": b}``, or those of the familiar set alone. Logits have shape
        (members, examples, classes) or (examples, classes). Arrays cover the whole data set, in its own order.

    Attributes
    ----------
    examples, draws : int
        The most examples of a data set, and the usual number of draws.
    used : dict
        The models, data sets and numbers of draws that were asked for, which go into a figure's label and record.
    """

    def __init__(
        self,
        models: Any = ("lenet5", "mlp"),
        familiar: Dataset | str | None = None,
        *,
        ambiguous: Dataset | str | None = None,
        unfamiliar: Dataset | str | None = None,
        quick: bool = False,
        seed: int = 0,
        download: bool = False,
        covariance: str = "auto",
        baselines: Mapping[str, Any] | None = None,
    ) -> None:
        self.covariance = as_mode(covariance)
        self.quick, self.download = as_flag(quick, "quick"), as_flag(download, "download")
        self.seed = as_int(seed, "seed", minimum=0)
        self.examples, self.draws = self.pick(500, 10_000), self.pick(200, 300)
        self._models = {title: without_softmax(_open_model(m, download)) for title, m in titled(models).items()}
        given = zip(ROLES, (familiar, ambiguous, unfamiliar), strict=True)
        self._given = {role: self._checked(found, role) for role, found in given if found is not None}
        self._whole_set = functools.cache(self._load)
        self._baselines: dict[str, Baseline] = {}
        if baselines is not None:
            (classes, *_) = self._models[self.model].output_shape
            self._baselines = as_baselines(baselines, self._set_of_baseline, classes)
        self.used: dict[str, Any] = {}
        self.forget_use()

    @property
    def models(self) -> dict[str, Network]:
        """The models by title, without a final `Softmax`."""
        return {title: self.cite(title, net) for title, net in self._models.items()}

    @property
    def model(self) -> str:
        """The title of the first model."""
        return next(iter(self._models))

    @property
    def net(self) -> Network:
        """The first model."""
        return self.cite(self.model, self._models[self.model])

    @property
    def roles(self) -> tuple[str, ...]:
        """Those of "familiar", "ambiguous" and "unfamiliar" for which there are data."""
        self._whole_set("familiar")
        found = []
        for role in ROLES:
            with suppress(NotApplicableError):
                self._whole_set(role)
                found.append(role)
        return tuple(found)

    def pick(self, quick: T, full: T) -> T:
        """`quick` in a quick study, and otherwise `full`."""
        return quick if self.quick else full

    def data(self, role: str = "familiar", n: int | None = None, *, labelled: bool = False) -> Dataset:
        """A data set of a classifier, with at most `n` examples. A smaller sample is the start of a larger one."""
        found = self._whole_set(as_choice(role, ROLES, "role"))
        if labelled and found.y is None:
            raise NotApplicableError(f"It needs labels, and {found.name} has none.")
        found = found.sample(self.examples if n is None else min(as_int(n, "n"), self.examples), self.seed)
        self.used["data"][role] = min(found, self.used["data"].get(role, found), key=len)
        return found

    def paper(self, name: str = "paper-lenet5", convention: str | None = None) -> Network:
        """One of the paper's checkpoints, with its scales read by `convention`."""
        if not (self.download or at_hand(PAPER_MODELS[as_choice(name, PAPER_MODELS, "The checkpoint")])):
            raise NotApplicableError(
                f"The checkpoint {name} is not at hand. Pass --download (download=True), or set PFPLAB_DATA."
            )
        return self.cite(_TITLES[name] + (f" ({convention})" if convention else ""), load_paper_model(name, convention))

    def cite(self, title: str, net: Network) -> Network:
        """Add a model that is not one of `models` to the figure's record, and return it."""
        self.used["models"][title] = net
        return net

    def propagated(self, net: Network, x: np.ndarray, covariance: str | None = None) -> Gaussian:
        """The logits of the compiled pass, by default in the study's mode."""
        covariance = self.covariance if covariance is None else covariance

        def run() -> Arrays:
            logits = compile(net, covariance, strategy="pass")(x)
            return {"mean": logits.mean, "var": logits.var} | ({} if logits.cov is None else {"cov": logits.cov})

        found, head = Gaussian(**cached(("propagated", net, x, covariance), run)), head_of_pass(net, covariance)
        share = getattr(head, "scale_share", 0.0)
        return ScaledGaussian(found.mean, found.var, found.cov, share) if share and found.cov is not None else found

    def sampled(self, net: Network, x: np.ndarray, n: int | None = None, *, run: int = 0) -> np.ndarray:
        """Logits of shape (n, examples, classes). Each `run` is independent: its seed is the study's plus `run`."""
        n, seed = self._sampling(n, run)
        return cached(
            ("sampled", net, x, n, seed),
            lambda: {"draws": compile_sampler(net)(x, n, seed, progress=sys.stderr.isatty())},
        )["draws"]

    def predictions(self, net: Network, x: np.ndarray, n: int | None = None) -> dict[str, Prediction]:
        """What "PFP" and "Sampling" predict."""
        return {
            "PFP": _predicted((net, x, self.covariance), lambda: self.propagated(net, x)),
            "Sampling": _predicted((net, x, *self._sampling(n, 0)), lambda: self.sampled(net, x, n)),
        }

    def baseline_logits(self, roles: Sequence[str], n: int) -> dict[str, dict[str, np.ndarray]]:
        """For each baseline and those `roles` that it covers, logits of shape (members, examples, classes).

        Their examples are those of ``data(role, n)``. The figure's note names what is missing.
        """
        found: dict[str, dict[str, np.ndarray]] = {}
        for name, baseline in self._baselines.items():
            sampled = {role: baseline.of_sample(role, self.examples, self.seed) for role in roles}
            found[name] = {role: logits[:, :n] for role, logits in sampled.items() if logits is not None}
            if missing := [self._whole_set(role).name for role in roles if role not in found[name]]:
                self.remark(f"Not shown: {name} on {' and '.join(missing)}, for which it has no logits.")
            self.used["baselines"].setdefault(name, {}).update(found[name])
        return found

    def baseline_functions(self, reason: str, usable: bool = True) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        """The baselines that take new inputs, if `usable`. The figure's note names the others, with `reason`."""
        found = {name: each for name, each in self._baselines.items() if usable and isinstance(each, Computed)}
        if others := [name for name in self._baselines if name not in found]:
            self.remark(f"Not shown: {', '.join(others)} ({reason}).")
        for name, baseline in found.items():
            self.used["baselines"][name] = {"familiar": baseline.of_sample("familiar", self.examples, self.seed)}
        return dict(found)

    def remark(self, sentence: str) -> None:
        """Add a sentence to the note beneath the figure, once."""
        self.used["remarks"][sentence] = None

    def forget_use(self) -> None:
        """Empty `used`, before the next figure."""
        self.used = {"models": {}, "data": {}, "sampling": set(), "baselines": {}, "remarks": {}}

    def fingerprint(self, *further: Download) -> str:
        """A digest of the settings, the models, the user's data and baselines, and the published files at hand.

        Finding a file reads all of it, so `further` ones count only for the figure that needs them.
        """
        published = [*sets.IMAGE_SETS["mnist"]["test"], *sets.IMAGE_SETS["fashion-mnist"]["test"], *further]
        found = [self.download or at_hand(f) for f in (*published, *sets.AMBIGUOUS_FILES, *PAPER_MODELS.values())]
        settings = self.quick, self.seed, self.examples, self.draws, self.covariance
        # A function is known by what it returns: its name and its code say nothing of its weights.
        baselines = {
            name: [baseline.of_sample(role, self.examples, self.seed) for role in self.roles]
            for name, baseline in self._baselines.items()
        }
        return digest(settings, self._models, self._given, found, baselines)

    def __repr__(self) -> str:
        return f"Study({list(self._models)}, quick={self.quick}, seed={self.seed}, covariance={self.covariance!r})"

    def _sampling(self, n: int | None, run: int) -> tuple[int, int]:
        settings = self.draws if n is None else as_int(n, "n"), self.seed + as_int(run, "run", minimum=0)
        self.used["sampling"].add(settings)
        return settings

    def _checked(self, found: Dataset | str, role: str) -> Dataset:
        if isinstance(found, str):
            name = as_choice(found, sets.IMAGE_SETS, f"The name of the {role} data")
            for title, net in self._models.items():
                sets.check_fit(name, title, net)
            found = sets.images(name, not self.quick, self.download)
        if not isinstance(found, Dataset):
            raise InputError(f"{role} must be a pfp.figures.Dataset(name, x, y) or a name, not {type(found).__name__}.")
        x: Any = found.x
        class_names = self._names("classes")
        first = [net for net in self._models.values() if net.feature_names == self._names("features")][:1]
        for net in (*first, *self._models.values()):  # one that knows the features puts a table's columns in order
            x = as_inputs(x, net)
        if isinstance(x, Gaussian) or not len(x):
            raise InputError(f"{found.name} must hold an array of at least one example.")
        warn_about_scale(net, x, found.name)
        y = found.y if role != "unfamiliar" and all(map(_classifies, self._models.values())) else None
        classes = min(math.prod(net.output_shape) for net in self._models.values())
        names = None if role == "unfamiliar" else sets.class_names(found, classes) or class_names
        if names and class_names and names != class_names and set(names) == set(class_names):
            raise InputError(
                f"{found.name} must list its classes in the model's order: {listed(class_names, quote=True)}."
            )
        if y is not None:
            y = as_positions(as_labels(class_numbers(y, class_names or names), len(x), classes), class_names or names)
        return replace(found, x=x.astype(np.float32), y=y, classes=names)

    def _names(self, kind: str) -> Names | None:
        """The names of the features or the classes, on which the models that have them must agree."""
        found = {net.names[kind] for net in self._models.values() if kind in net.names}
        if len(found) > 1:
            raise InputError(f"The models differ in the names or the order of their {kind}. Give each its own study.")
        return next(iter(found), None)

    def _set_of_baseline(self, role: str, stored: bool) -> Dataset:
        if stored and role == "ambiguous" and role not in self._given:
            raise InputError(
                "The study makes its own ambiguous examples, so stored logits cannot belong to them. "
                "Pass yours with ambiguous=, or give the baseline as a function."
            )
        try:
            return self._whole_set(role)
        except NotApplicableError as error:
            raise InputError(f"A baseline needs the study's {role} data, and there are none. {error}") from error

    def _load(self, role: str) -> Dataset:
        for title, net in self._models.items():
            if not _classifies(net):
                raise NotApplicableError(f"It shows classifiers with a logit for each class, and {title} is not one.")
        if role in self._given:
            return self._given[role]
        if "familiar" in self._given:
            if role == "ambiguous":
                return sets.blends(self._given["familiar"], self.seed)
            raise NotApplicableError("It needs unfamiliar data. Name them with --unfamiliar (unfamiliar=).")
        for title, net in self._models.items():
            if (net.input_shape, net.output_shape) != ((1, 28, 28), (10,)):
                raise NotApplicableError(f"{title} does not classify MNIST. Name its data with --data (familiar=).")
        fashion, *others = map(sets.has_learnt_fashion, self._models.values())
        if any(other != fashion for other in others):
            raise NotApplicableError("Some of the models have learnt Fashion-MNIST and some have not. Run them apart.")
        if role == "ambiguous":
            familiar = self._whole_set("familiar")
            if fashion:
                return sets.blends(familiar, self.seed)
            return sets.ambiguous_digits(familiar, self.seed, self.download)
        name = "fashion-mnist" if (role == "familiar") == fashion else "mnist"
        found = sets.images(name, not self.quick, self.download)
        return found if role == "familiar" else replace(found, y=None)


def check_available(model: Any, download: bool) -> None:
    """Refuse one of the paper's checkpoints if it needs a download that was not asked for."""
    if isinstance(model, str) and model in PAPER_MODELS and not (download or at_hand(PAPER_MODELS[model])):
        raise InputError(f"{model} is not at hand. Pass --download (download=True), or set PFPLAB_DATA.")


def _open_model(model: Any, download: bool) -> Network:
    check_available(model, download)
    return load(model) if isinstance(model, str | Path) else as_network(model)


def titled(models: Any) -> dict[str, Any]:
    """The `models` of a `Study`, under the titles that figures show."""
    if not isinstance(models, Mapping):
        given = list(models) if isinstance(models, Sequence) and not isinstance(models, str) else [models]
        titles = [_TITLES.get(str(m), Path(m).stem) if isinstance(m, str | Path) else "Model" for m in given]
        if len(set(titles)) < len(titles):
            raise InputError(f"The models need different titles, but have {titles}. Pass a dictionary, or rename one.")
        models = dict(zip(titles, given, strict=True))
    if not models:
        raise InputError("A study needs at least one model.")
    return {str(title): model for title, model in models.items()}


def _classifies(net: Network) -> bool:
    return net.head.name == "classes"


def _predicted(key: tuple[Any, ...], logits: Callable[[], Any]) -> Prediction:
    def run() -> Arrays:
        prediction = predict(logits())
        return {field.name: getattr(prediction, field.name) for field in fields(Prediction)}

    return Prediction(**cached(("predicted", *key), run))
