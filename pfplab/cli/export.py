"""``pfplab export``: one folder to copy to a board."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

import pfplab
from pfplab.cli.model_options import (
    Architecture,
    Convention,
    Covariance,
    FixedDraws,
    Model,
    Noise,
    Preprocessing,
    Rescale,
    Strategy,
    Task,
    Tuned,
    open_model,
)
from pfplab.compiler.export.writing import MANIFEST


def export(
    model: Model,
    out: Annotated[str, typer.Option(help="The folder to write.")],
    target: Annotated[str, typer.Option(help="host, pi3, pi4, pi5, or a TVM target as JSON.")] = "host",
    architecture: Architecture = None,
    normalize: Preprocessing = None,
    convention: Convention = None,
    rescale: Rescale = 1.0,
    covariance: Covariance = "auto",
    tuned: Tuned = True,
    task: Task = None,
    noise: Noise = None,
    strategy: Strategy = "auto",
    draws: FixedDraws = None,
) -> None:
    """Write a model as a folder that needs only a C compiler, with a self-test and a benchmark."""
    net = open_model(model, architecture, normalize, convention, rescale, task, noise)
    folder = pfplab.export(net, out, target, covariance, name=Path(model).name, tuned=tuned, strategy=strategy, n=draws)
    typer.echo("It predicts with {choice}.\n{summary}".format_map(json.loads((folder / MANIFEST).read_bytes())))
    typer.echo(f"Wrote {folder}. On the target: cd {shlex.quote(str(folder))} && make && ./selftest")
