"""What only running a Pyro model shows: its sites, and what its module returns. Importing this loads Pyro."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from torch.distributions import Distribution, constraints
from torch.utils._pytree import tree_leaves

from pfplab.errors import InputError
from pfplab.importers.libraries.pyro.draws import is_draw
from pfplab.importers.returned import entrywise


class Site(NamedTuple):
    """A guide's normal distribution, which a bijection takes to `support`."""

    mean: Any
    std: Any
    support: Any


class Model(NamedTuple):
    """A `function` of `args` and `kwargs` that runs `module`, or a model whose weights `module` takes.

    `params` are unconstrained values for its ``pyro.param``, and `site_of` gives the site of a module's parameter.
    """

    function: Callable[..., Any]
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    params: Mapping[str, Any]
    site_of: Mapping[str, str]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The context of the other methods: eval mode, with the `params`. Modules and the store stay as they are."""
        with contextlib.ExitStack() as stack:

            def to_eval_mode(part: torch.nn.Module, _: Any = None) -> None:
                if part.training:
                    stack.callback(setattr, part, "training", True)
                    part.training = False

            for part in self.module.modules():
                to_eval_mode(part)
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(to_eval_mode))
            for context in (pyro.get_param_store().scope(), torch.no_grad(), torch.random.fork_rng([])):
                stack.enter_context(context)  # type: ignore[arg-type]
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(pyro.validation_enabled(False))
            self.sites({})  # registers the parameters
            for name, stored in pyro.get_param_store().named_parameters():
                if name in self.params:
                    stack.callback(setattr, stored, "data", stored.data)
                    stored.data = torch.as_tensor(self.params[name]).to(stored).reshape(stored.shape)
            yield

    def sites(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The sample sites of one run with some values `given`, in order."""
        return _draws(_trace(self.function, given, *self.args, **self.kwargs))

    def on_other_input(self) -> "Model":
        """The model with other values in its first tensor."""
        x = _first_tensor(self.args, self.kwargs)

        def changed(value: Any) -> Any:
            return 1.5 * value + 0.5 if value is x and x is not None and x.is_floating_point() else value

        return self._replace(args=(*map(changed, self.args),), kwargs={k: changed(v) for k, v in self.kwargs.items()})

    def loc_and_outputs(self, likelihood: str, given: Mapping[str, Any]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The `likelihood`'s loc, and the module's results for the same examples and weights, an example a row."""
        inputs = [_first_tensor(self.args, self.kwargs)]  # unless the model calls the module, and shows its input

        def watch(_: Any, args: Any, kwargs: Any) -> None:
            inputs.append(_first_tensor(args, kwargs))

        with self.module.register_forward_pre_hook(watch, with_kwargs=True):
            trace = _trace(self.function, given, *self.args, **self.kwargs)
        site, x = trace.nodes[likelihood], inputs[-1]
        loc = entrywise(site["fn"]).loc
        if x is None:
            return loc, []
        outputs = self._outputs(x[:, None] if x.ndim == len(inputs) == 1 else x, given)
        for plate in site["cond_indep_stack"]:
            if plate.size < len(x) == plate.full_size:  # the likelihood sees a subsample
                outputs = [output[trace.nodes[plate.name]["value"]] for output in outputs]
        return loc, outputs

    def _outputs(self, x: torch.Tensor, given: Mapping[str, Any]) -> list[torch.Tensor]:
        own, weights, given = dict(self.module.named_parameters()), {}, dict(given)
        for name, site in self.site_of.items():
            if name in own:
                weights[name] = given[site].to(own[name])
            else:  # a PyroSample, whose site this module may name differently
                owner, _, field = name.rpartition(".")
                given[f"{self.module.get_submodule(owner)._pyro_name}.{field}".lstrip(".")] = given[site]
        x = x.to(next(iter(weights.values()), x))
        trace = _trace(torch.func.functional_call, given, self.module, weights, (x,))
        draws = {id(site["value"]): site["fn"] for site in _draws(trace).values()}
        result = trace.nodes["_RETURN"]["value"]
        # The import reads a draw as its distribution, and a model that returns nothing as its last draw.
        leaves = [*draws.values()][-1:] if result is None else [draws.get(id(v), v) for v in tree_leaves(result)]
        means = (getattr(entrywise(leaf), "loc", None) if isinstance(leaf, Distribution) else leaf for leaf in leaves)
        return [m.reshape(len(x), -1) for m in means if isinstance(m, torch.Tensor) and m.numel() % len(x) == 0]


def _trace(function: Callable[..., Any], given: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    torch.default_generator.manual_seed(0)  # so that all runs take the same subsample
    return poutine.trace(poutine.condition(function, dict(given))).get_trace(*args, **kwargs)


def _draws(trace: Any) -> dict[str, Any]:
    sites = {name: node for name, node in trace.nodes.items() if node["type"] == "sample"}
    return {name: site for name, site in sites.items() if is_draw(site) and not poutine.util.site_is_subsample(site)}


def _first_tensor(args: Any, kwargs: Mapping[str, Any]) -> Any:
    return next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor) and value.ndim), None)


def of_module(module: torch.nn.Module, x: torch.Tensor, params: Mapping[str, Any]) -> Model:
    """A module as the model, on the inputs `x`."""
    return Model(module, module, (x,), {}, params, {})


def of_guide(module: torch.nn.Module, guide: Any, site_of: Mapping[str, str]) -> Model:
    """The model of a guide that has run, on the data of its first run."""
    given, store = guide.prototype_trace.nodes["_INPUT"], pyro.get_param_store()
    params = {name: value.detach().clone() for name, value in store.named_parameters()}
    return Model(guide.model, module, given["args"], given["kwargs"], params, site_of)


def check_is_real(name: str, support: Any) -> None:
    """Refuse a weight whose posterior a bijection has bent."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if support is not constraints.real:
        raise InputError(f"The site {name} is constrained to {support}, so its posterior is not Gaussian.")
