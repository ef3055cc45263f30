"""Running a Pyro model, to find its sites, its draws and its module's output. Importing this loads Pyro."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine

from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import sampled_names
from pfplab.importers.libraries.reading import Layout
from pfplab.importers.returned import entrywise, returned_tensors


class GuideSite(NamedTuple):
    """A guide's normal distribution in unconstrained space. A bijection maps it to the site's `support`."""

    mean: Any
    std: Any
    support: Any


class PyroModel(NamedTuple):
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
        """A context for the other methods: eval mode, with the `params`. It restores the modules and the store."""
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

    def on_other_input(self) -> "PyroModel":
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
        draws = [(site["value"], site["fn"]) for site in _draws(trace).values()]
        found = returned_tensors(trace.nodes["_RETURN"]["value"], draws)
        means = (each.tensor for each in found if each.is_returned and not (each.of_normal and each.meaning == "std"))
        return [mean.reshape(len(x), -1) for mean in means if mean.numel() % len(x) == 0]


def _trace(function: Callable[..., Any], given: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    torch.default_generator.manual_seed(0)  # so that all runs take the same subsample
    return poutine.trace(poutine.condition(function, dict(given))).get_trace(*args, **kwargs)


def _draws(trace: Any) -> dict[str, Any]:
    sites = {name: node for name, node in trace.nodes.items() if node["type"] == "sample"}
    return {name: site for name, site in sites.items() if _is_draw(site) and not poutine.util.site_is_subsample(site)}


def _first_tensor(args: Any, kwargs: Mapping[str, Any]) -> Any:
    return next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor) and value.ndim), None)


def site_layout(module: torch.nn.Module, x: torch.Tensor) -> Layout:
    """The shapes of the sites that a flat guide of a ``PyroModule`` holds, in order."""
    with (model := PyroModel(module, module, (x,), {}, {}, {})).running():
        sites = model.sites({})
    *names, last = sites
    names += [last] * last.endswith(tuple(sampled_names(module)))  # any other last site is the likelihood
    return {name: tuple(sites[name]["value"].shape) for name in names}


class DrawRecorder(poutine.messenger.Messenger):
    """While active, adds each value that a model draws to `found`, with its distribution."""

    def __init__(self, found: list[tuple[Any, Any]]) -> None:
        super().__init__()
        self.found = found

    def _pyro_post_sample(self, site: Any) -> None:
        if _is_draw(site):
            self.found.append((site["value"], site["fn"]))


class TrainedParams(poutine.messenger.Messenger):
    """While active, a ``pyro.param`` that is no attribute of `module` has its trained value, whatever the store holds.

    That is its unconstrained value among a file's `params`, or without a file the value that the store has now.
    """

    def __init__(self, module: torch.nn.Module, params: Mapping[str, Any] | None) -> None:
        super().__init__()
        self._params, self._stored = params, {name: value.detach() for name, value in pyro.get_param_store().items()}
        parts = [part for part in module.modules() if isinstance(part, pyro.nn.PyroModule)]
        fields = ((part, field) for part in parts for field in (*part._parameters, *part._pyro_params))
        self._own = {f"{part._pyro_name}.{field}".lstrip(".") for part, field in fields}

    def _pyro_param(self, site: Any) -> None:
        if (name := site["name"]) in self._own or "$$$" in name:  # pyro.module names its parameters so
            return
        if self._params is None:
            site["value"] = self._stored[name].cpu() if name in self._stored else None
        elif name in self._params:
            constrain = torch.distributions.transform_to(site["kwargs"]["constraint"])
            site["value"] = constrain(torch.tensor(self._params[name]))
        else:
            raise InputError(f"The file lacks its pyro.param {name!r}. Save pyro.get_param_store(), which holds it.")


def _is_draw(site: Any) -> bool:
    """``pyro.deterministic`` and ``pyro.factor`` make sample sites too."""
    return not (site["infer"].get("_deterministic") or isinstance(site["fn"], pyro.distributions.Unit))
