import numpy as np
import pytest

import pfplab as pfp
from pfplab import figures
from pfplab.figures.computing import quality
from pfplab.figures.gallery import ternary


def few_digits():
    study = figures.Study(quick=True)
    study.examples = 12
    return study


def test_the_three_averages_can_disagree_and_a_tied_vote_counts_half():
    logits = np.array([[[30, 0]], [[0, 3]], [[0, 3]], [[0.1, 0]]])
    found = [quality.accuracy_of(average(logits), [0])["accuracy"] for average, _ in ternary._AVERAGES.values()]
    assert found == [1, 0, 0.5]


def test_sampled_networks_are_scored_on_test_images_with_statistics_from_training_images():
    result = figures.compute("ternary", study := few_digits())
    assert result.record["data"]["training"]["name"] == "MNIST's training set"
    assert "Scaled down" in result.record["note"]
    test = quality.mnist_samples(study, 1, 12)[1]
    draws = np.asarray(pfp.compile_sampler(pfp.load("ternary"))(test.x, 16, 0))
    single = result.table.query("method == 'Sampling' and draws == 1").groupby("run")["accuracy"].agg(["min", "max"])
    for column in single:
        assert list(single[column]) == pytest.approx((draws.argmax(-1) == test.y).mean(1))


def test_every_experiment_starts_from_the_same_run():
    table = figures.compute("discrete_training", few_digits()).table
    assert table.groupby("experiment", sort=False)["variant"].nunique().tolist() == [2, 2, 3, 4]
    first = table.drop_duplicates(["experiment", "method"])
    assert (first.groupby("method")["accuracy"].nunique() == 1).all()
