"""``pfplab tune``: search for faster kernels."""

from typing import Annotated

import typer

import pfplab
from pfplab.cli import model_options as opt
from pfplab.cli.board_options import Key, Rpc, Target, Timeout, Tracker, open_board
from pfplab.compiler.options import DTYPES

_INTERRUPTED = 130  # the shell's status for Ctrl-C


def tune(
    model: opt.ModelName,
    seconds: Annotated[float, typer.Option(help="The time budget. 0 only reports what is stored.")] = 60,
    architecture: opt.Architecture = None,
    normalize: opt.Preprocessing = None,
    convention: opt.Convention = None,
    covariance: opt.Covariance = "auto",
    dtype: Annotated[str, typer.Option(help=f"The type to compile in: {' or '.join(DTYPES)}.")] = "float32",
    seed: Annotated[int, typer.Option(help="Decides the random draws of the search.")] = 0,
    rpc: Rpc = None,
    tracker: Tracker = None,
    key: Key = "",
    target: Target = None,
    timeout: Timeout = 10,
) -> None:
    """Search for faster schedules of a model's kernels on this CPU, or on a board.

    Later compilations use those that match the reference and beat the default. Ctrl-C loses no finished
    trial, and the same command carries on.
    """
    board = open_board(rpc, tracker, key, target, timeout)
    net = opt.open_model(model, architecture, normalize, convention, 1.0)
    result = (board.tune if board else pfplab.tune)(net, seconds, covariance=covariance, dtype=dtype, seed=seed)
    typer.echo(result)
    if result.interrupted:
        raise typer.Exit(_INTERRUPTED)
