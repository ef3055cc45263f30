"""``pfplab train``: fit a Bayesian classifier and save it."""

from pathlib import Path
from typing import Annotated

import typer

import pfplab
from pfplab import builders
from pfplab.cache import atomic_write
from pfplab.checks import as_int
from pfplab.cli.model_options import Data, data_of


def train(
    model: Annotated[str, typer.Argument(help="lenet5, mlp or resnet, from scratch, or a saved model to start from.")],
    out: Annotated[Path, typer.Option(help="The safetensors file to write.")],
    data: Data = None,
    epochs: Annotated[int, typer.Option(help="Passes over the data.")] = 10,
    batch_size: Annotated[int, typer.Option(help="Examples a step.")] = 128,
    learning_rate: Annotated[float, typer.Option(help="Adam's first rate, which falls to zero.")] = 3e-3,
    kl_weight: Annotated[float, typer.Option(help="The weight of the KL term; 1 is the evidence lower bound.")] = 1.0,
    prior_std: Annotated[float, typer.Option(help="The prior's standard deviation.")] = 1.0,
    freeze_after: Annotated[
        int | None, typer.Option(help="Epochs after which batch norms keep their statistics.", show_default="never")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the initial means, the order and the draws.")] = 0,
    threads: Annotated[int, typer.Option(help="PyTorch's threads. Another count rounds differently.")] = 1,
) -> None:
    """Train a Bayesian classifier by variational inference, on a full training split. Needs the extra 'train'."""
    from pfplab import training  # first, because it explains a missing PyTorch

    import torch  # isort: skip

    torch.set_num_threads(as_int(threads, "--threads"))
    net = getattr(builders, model)(seed=seed) if model in builders.__all__ else pfplab.load(model)
    with atomic_write(out) as temporary:
        temporary.touch()  # a path that cannot be written must not cost a whole run
        result = training.train(
            net,
            *pfplab.datasets.load(data_of(model, data), "train"),
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            kl_weight=kl_weight,
            prior_std=prior_std,
            freeze_after=freeze_after,
            seed=seed,
        )
        pfplab.save(result.network, temporary)
    typer.echo(f"{result}\nSaved {out}")
