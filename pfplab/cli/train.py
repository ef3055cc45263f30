"""``pfplab train``: fit a Bayesian network and save it."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import pfplab
from pfplab.checks import as_int
from pfplab.cli.model_options import DEFAULT_DATA, data_of
from pfplab.errors import InputError
from pfplab.files.cache import atomic_write
from pfplab.models import builders
from pfplab.network import Network


def train(
    model: Annotated[
        str, typer.Argument(help="lenet5, mlp, resnet or regressor, from scratch, or a saved model to start from.")
    ],
    out: Annotated[Path, typer.Option(help="The safetensors file to write.")],
    data: Annotated[
        str | None,
        typer.Option(
            help="The data set to learn, such as mnist, fashion-mnist, cifar10, svhn, sine or a UCI set.",
            show_default=DEFAULT_DATA,
        ),
    ] = None,
    validate: Annotated[bool, typer.Option(help="Hold out a tenth of the examples, and score it each epoch.")] = False,
    method: Annotated[
        str, typer.Option(help="sampling, or pfp to train through the rules without draws.")
    ] = "sampling",
    epochs: Annotated[
        int | None, typer.Option(help="Passes over the data.", show_default="10, or more for 1,000 steps")
    ] = None,
    batch_size: Annotated[int, typer.Option(help="Examples a step.")] = 128,
    learning_rate: Annotated[
        float | None,
        typer.Option(
            help="Adam's first rate, which falls to zero.",
            show_default="0.003; up to 0.03 for a regressor without --epochs",
        ),
    ] = None,
    logit_rate: Annotated[float, typer.Option(help="The same for the logits of discrete weights.")] = 0.05,
    kl_weight: Annotated[float, typer.Option(help="The weight of the KL term; 1 is the evidence lower bound.")] = 1.0,
    kl_warmup: Annotated[
        int | None,
        typer.Option(
            help="Epochs over which the KL term's weight rises from zero.",
            show_default="0; all for a regressor without --epochs",
        ),
    ] = None,
    prior: Annotated[str, typer.Option(help="gaussian, laplace or empirical.")] = "gaussian",
    prior_std: Annotated[float, typer.Option(help="The prior's standard deviation.")] = 1.0,
    make_bayesian: Annotated[
        bool | None,
        typer.Option(
            help="Start a posterior from the weights that have no variance.",
            show_default="if nothing in the model is random",
        ),
    ] = None,
    freeze_after: Annotated[
        int | None,
        typer.Option(
            help="Epochs after which batch norms keep their statistics.",
            show_default="never; 0 for a model that is made Bayesian",
        ),
    ] = None,
    width: Annotated[
        list[int] | None, typer.Option(help="A hidden dense layer of a new model. Repeat it for more.")
    ] = None,
    noise: Annotated[
        str | None, typer.Option(help="A new regressor's noise: constant or aleatoric.", show_default="constant")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="Make the weights ternary, quaternary or quinary first, with sign activations.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file that holds the run after each epoch. The same command resumes from it.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the initial means, the order and the draws.")] = 0,
    threads: Annotated[int, typer.Option(help="PyTorch's threads. Another count rounds differently.")] = 1,
    device: Annotated[str, typer.Option(help="Where PyTorch computes, such as cuda or cuda:1.")] = "cpu",
) -> None:
    """Train a Bayesian network by variational inference, on a full training split. Needs the extra 'train'."""
    from pfplab import training  # first, because it explains a missing PyTorch

    import torch  # isort: skip

    from pfplab.training.devices import as_device

    torch.set_num_threads(as_int(threads, "--threads"))
    as_device(device)  # before the data, which may need a download
    if model == "regressor" and data is None:
        raise InputError("A regressor needs its data set. Give --data, such as --data sine.")
    if checkpoint is not None and checkpoint.expanduser().resolve() == out.expanduser().resolve():
        raise InputError("--checkpoint and --out name the same file. Give each its own.")
    (x, y), validation = pfplab.datasets.load(data_of(model, data), "train"), None
    if validate:
        held_out = np.random.default_rng(as_int(seed, "seed", minimum=0)).permutation(len(x)) < len(x) // 10
        x, y, validation = x[~held_out], y[~held_out], (x[held_out], y[held_out])
    net = _start(model, x, y, width, noise, seed)
    net = net if weights is None else pfplab.models.discretize(net, weights)
    with atomic_write(out) as temporary:
        temporary.touch()  # a path that cannot be written must not cost a whole run
        result = training.train(
            net,
            x,
            y,
            validation=validation,
            method=method,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            logit_rate=logit_rate,
            kl_weight=kl_weight,
            kl_warmup=kl_warmup,
            prior=prior,
            prior_std=prior_std,
            make_bayesian=make_bayesian,
            freeze_after=freeze_after,
            seed=seed,
            checkpoint=checkpoint,
            device=device,
        )
        pfplab.save(result.network, temporary)
    typer.echo(f"{result}\nSaved {out}")


def _start(model: str, x: np.ndarray, y: np.ndarray, widths: list[int] | None, noise: str | None, seed: int) -> Network:
    if widths and model not in ("lenet5", "mlp", "regressor"):
        raise InputError(f"--width shapes a new lenet5, mlp or regressor. Leave it out for {model}.")
    if noise is not None and model != "regressor":
        raise InputError(f"--noise is for a new regressor. Leave it out for {model}.")
    options: dict[str, Any] = {name: value for name, value in (("widths", widths), ("noise", noise)) if value}
    if model == "regressor":
        return builders.regressor(x, y, seed=seed, **options)
    if x.ndim == 4 and x.shape[1] > 1:  # the builders' defaults are for grey images
        statistics = [(channel.mean(dtype=np.float64), channel.std(dtype=np.float64)) for channel in x.swapaxes(0, 1)]
        options |= {"input_shape": x.shape[1:], "normalize": tuple(np.array(statistics, np.float32).T)}
    return getattr(builders, model)(seed=seed, **options) if model in builders.__all__ else pfplab.load(model)
