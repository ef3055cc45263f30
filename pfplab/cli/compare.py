"""``pfplab compare``: the demo, for any model."""

from pathlib import Path
from typing import Annotated

import typer

from pfplab.cli.model_options import Architecture, Convention, Data, Model, Preprocessing, Rescale, data_of, open_model
from pfplab.cli.report import DRAWS, IMAGES, Draws, Images, Out, Seed, report
from pfplab.propagation import COVARIANCES


def compare(
    model: Model,
    architecture: Architecture = None,
    normalize: Preprocessing = None,
    convention: Convention = None,
    rescale: Rescale = 1.0,
    covariance: Annotated[str, typer.Option(help=f"What the pass carries: {' or '.join(COVARIANCES)}.")] = "output",
    data: Data = None,
    split: Annotated[str, typer.Option(help="sample is bundled; test and train are downloaded.")] = "sample",
    out: Out = Path("pfplab-compare"),
    images: Images = IMAGES,
    draws: Draws = DRAWS,
    seed: Seed = 0,
) -> None:
    """Compare PFP with sampling on a model of your choice.

    The model classifies MNIST or Fashion-MNIST, and the other is the unfamiliar data. A checkpoint needs
    --architecture and --normalize.
    """
    net = open_model(model, architecture, normalize, convention, rescale)
    title = model if rescale == 1 else f"{model} with variances times {rescale:g}"
    data = data_of(model, data)
    report(net, title, out, images=images, draws=draws, seed=seed, data=data, split=split, covariance=covariance)
