"""``pfplab figures``: rerun the published experiments."""

import os
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from pfplab.checks import as_choice
from pfplab.cli import data_options as own
from pfplab.cli import model_options as opt
from pfplab.datasets import ScaleWarning
from pfplab.datasets.images import IMAGE_SETS
from pfplab.errors import InputError
from pfplab.figures import NAMES, Dataset, Study, make
from pfplab.figures.computing.models import check_available, titled
from pfplab.figures.drawing.width import WIDTH, as_width
from pfplab.figures.registry import DEFAULT_NAMES
from pfplab.importers.paper import PAPER_MODELS


def figures(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"{', '.join(NAMES)}.", show_default="all but the last two")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Use few examples and draws.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for the files.")] = Path("pfplab-figures"),
    width: Annotated[float, typer.Option(help="Of each figure, in inches: from 3.3 to 7.")] = WIDTH,
    covariance: opt.Covariance = "auto",
    seed: Annotated[int, typer.Option(min=0, help="Decides the samples of the data and the draws.")] = 0,
    refresh: Annotated[bool, typer.Option("--refresh", help="Compute cached tables again, for new timings.")] = False,
    download: Annotated[bool, typer.Option("--download", help="Fetch data and checkpoints not at hand.")] = False,
    paper: Annotated[bool, typer.Option("--paper", help="Use the paper's checkpoints.")] = False,
    bench: Annotated[
        list[str] | None, typer.Option(help="A bench.json to show in latency. Repeat it for more.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A name, a saved model or a checkpoint. Repeat it for more.", show_default="lenet5, mlp"),
    ] = None,
    architecture: opt.Architecture = None,
    normalize: opt.Preprocessing = None,
    convention: opt.Convention = None,
    rescale: opt.Rescale = 1.0,
    data: Annotated[
        str | None, typer.Option(help=f"The familiar inputs: {', '.join(IMAGE_SETS)}, or {own.FORMATS}.")
    ] = None,
    labels: Annotated[str | None, typer.Option(help="A file of labels for --data.")] = None,
    target: own.Target = None,
    ambiguous: Annotated[str | None, typer.Option(help="Ambiguous inputs.", show_default="blends")] = None,
    unfamiliar: Annotated[str | None, typer.Option(help="Inputs of another kind, given as for --data.")] = None,
    ignore: own.Ignore = None,
    classes: own.Classes = None,
    resize: own.Resize = False,
    divide_by: own.DivideBy = 1.0,
    decimal: own.Decimal = None,
    header: own.Header = None,
) -> None:
    """Rerun the published experiments, and write each figure as PDF, PNG and CSV with its record.

    A figure that does not apply to the model is skipped. Nothing is downloaded without --download.
    """
    wanted = [as_choice(name, NAMES, "The figure") for name in names or DEFAULT_NAMES]
    width = as_width(width)
    if paper and model:
        raise InputError("--paper chooses the models. Leave it out, or leave out --model.")
    given = {"familiar": data, "ambiguous": ambiguous, "unfamiliar": unfamiliar}
    sets: dict[str, Any] = {role: name for role, name in given.items() if _is_published(name)}
    paths = {role: path for role, path in given.items() if path is not None and role not in sets}
    if "familiar" not in paths and (labels or target):
        raise InputError("--labels and --target describe your own data. Name their file too, with --data.")
    if (classes and "familiar" in sets) or (
        not paths and any((ignore, classes, resize, decimal, divide_by != 1, header is not None))
    ):
        raise InputError("These options describe your own data. Name their file too, with --data.")
    models = {}
    for title, name in titled(model or (list(PAPER_MODELS) if paper else ["lenet5", "mlp"])).items():
        check_available(name, download)
        shown = title if rescale == 1 else f"{title} (variances × {rescale:g})"
        models[shown] = opt.open_model(name, architecture, normalize, convention, rescale)
    net = own.with_classes(max(models.values(), key=lambda net: len(net.names)), classes)
    read = own.Reader(net, ignore, resize, divide_by, decimal, header)
    for role, path in paths.items():
        # The subfolders of unfamiliar images are not the model's classes.
        found = read(path, *{"familiar": (target, labels), "ambiguous": (None, None), "unfamiliar": ()}[role])
        read = read.matching(found)
        shown_classes = net.class_names or found.classes or ()
        fits = net.head.name == "classes" and (len(shown_classes),) == net.output_shape
        sets[role] = Dataset(Path(path).name or path, found.x, found.y, classes=shown_classes if fits else None)
    with warnings.catch_warnings(action="ignore", category=ScaleWarning):  # the reader has printed it
        study = Study(models, **sets, quick=quick, seed=seed, download=download, covariance=covariance)
    made = make(wanted, study, out, benchmarks=bench or (), refresh=refresh, width=width, report=typer.echo)
    if not made or (names and len(made) < len(set(names))):
        raise typer.Exit(1)


def _is_published(name: str | None) -> bool:
    """Whether `name` means a published set. A file or folder of that name comes first."""
    if name in IMAGE_SETS and os.path.lexists(name):
        typer.echo(f"Note: reading ./{name}. For the published set of that name, run this in another folder.", err=True)
        return False
    return name in IMAGE_SETS
