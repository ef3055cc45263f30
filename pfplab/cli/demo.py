"""``pfplab demo``: the first thing that a newcomer runs."""

from pathlib import Path

import typer

import pfplab
from pfplab.cli.report import DRAWS, IMAGES, Draws, Images, Out, Seed, report


def demo(out: Out = Path("pfplab-demo"), images: Images = IMAGES, draws: Draws = DRAWS, seed: Seed = 0) -> None:
    """Compare PFP with sampling on the bundled LeNet-5.

    It classifies MNIST digits, and should grow uncertain on Fashion-MNIST, which is out of distribution.
    Nothing is downloaded.
    """
    report(pfplab.load("lenet5"), "Bayesian LeNet-5", out, images, n=draws, seed=seed, brief=True)
    typer.echo("\n`pfplab compare lenet5` prints every score.")
    typer.echo("The first notebook explains each number and plot: run `pfplab lab`, or `make lab` in a checkout.")
