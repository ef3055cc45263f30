"""``pfplab predict``: one row of results for each input."""

import csv
from itertools import compress
from pathlib import Path
from typing import Annotated

import typer

import pfplab
from pfplab.cli import data_options as own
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
    open_model,
)
from pfplab.files.cache import atomic_write
from pfplab.files.delimited import as_text
from pfplab.prediction.classes import Prediction
from pfplab.prediction.regression import RegressionPrediction


def predict(
    model: Model,
    inputs: Annotated[str, typer.Argument(help=f"The inputs: {own.FORMATS}.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("predictions.csv"),
    architecture: Architecture = None,
    normalize: Preprocessing = None,
    convention: Convention = None,
    rescale: Rescale = 1.0,
    covariance: Covariance = "auto",
    ignore: own.Ignore = None,
    classes: own.Classes = None,
    resize: own.Resize = False,
    divide_by: own.DivideBy = 1.0,
    decimal: own.Decimal = None,
    header: own.Header = None,
    task: Task = None,
    noise: Noise = None,
    strategy: Strategy = "auto",
    draws: FixedDraws = None,
) -> None:
    """Write each input's prediction and its uncertainty to a CSV file."""
    out = own.output_path(out, model, inputs)
    net = open_model(model, architecture, normalize, convention, rescale, task, noise)
    names = own.class_names(classes, net)
    data = own.Reader(net, ignore, None, resize, divide_by, decimal, header)(inputs)
    fast = pfplab.compile(net, covariance=covariance, strategy=strategy, n=draws)
    prediction = fast.predict(data.x)
    table = prediction.table.reset_index(drop=True)
    if not isinstance(prediction, RegressionPrediction):
        for name, probs in zip(names or range(prediction.probs.shape[1]), prediction.probs.T, strict=True):
            table[f"p_{name}"] = probs
        if names and isinstance(prediction, Prediction):
            table["label"] = [as_text(names[label]) for label in prediction.labels]
        elif names:
            table["labels"] = [as_text(", ".join(compress(names, row))) for row in prediction.labels]
    table.insert(0, "input", range(len(table)) if data.names is None else list(map(as_text, data.names)))
    with atomic_write(out) as temporary:
        table.to_csv(temporary, index=False, quoting=csv.QUOTE_NONNUMERIC, errors="backslashreplace")
    typer.echo(f"Wrote {len(table):,} rows to {out}")
