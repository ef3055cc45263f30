"""A network knows its names: tables are matched by them, and results, predictions and plots carry them."""

import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest

import pfplab as pfp
from pfplab import layers, plots
from pfplab.network.memory import digest
from tests.support import random_dense, small_cnn

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(6, 3)), columns=["age", "größe", "$x^$"])
TURNED = TABLE.iloc[:, [2, 0, 1]].assign(note="text")
NAMES = ("dog", "$a^$ <b>", "cat")
HIDDEN = [random_dense(RNG, 3, 4), layers.ReLU()]
PLAIN = pfp.Network([*HIDDEN, random_dense(RNG, 4, 3)], (3,))
CLASSIFIER = PLAIN.with_names(features=TABLE, classes=NAMES)
NETS = {
    "classes": CLASSIFIER,
    "softmax": CLASSIFIER.with_layers([*PLAIN, layers.Softmax()]),
    "labels": CLASSIFIER.with_layers([*PLAIN, layers.BernoulliHead()]),
    "sigmoids": CLASSIFIER.with_layers([*PLAIN, layers.Sigmoid()]),
    "binary": CLASSIFIER.with_layers([*HIDDEN, random_dense(RNG, 4, 1), layers.Sigmoid()]).with_names(
        classes=NAMES[:2]
    ),
    "targets": CLASSIFIER.with_layers([*PLAIN, layers.GaussianHead(0.0)]).with_names(targets=NAMES),
}
RUNS = {
    "propagate": lambda net, x: pfp.propagate(net, x).mean,
    "sample": lambda net, x: pfp.sample(net, x, n=2),
    "hybrid": lambda net, x: pfp.hybrid(net, x, 2, n=2),
    "pass": lambda net, x: pfp.compile(net, strategy="pass")(x).mean,
    "predict": lambda net, x: pfp.compile(net, strategy="pass").predict(x).probs,
    "sampler": lambda net, x: pfp.compile_sampler(net)(x, n=2),
    "twin": lambda net, x: pfp.compile_twin(net)(x),
}


def names_in(prediction):
    return getattr(prediction, "target_names", None) or getattr(prediction, "class_names", None)


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_columns_are_matched_by_name(run):
    x = TABLE.to_numpy()
    np.testing.assert_array_equal(run(CLASSIFIER, TURNED), run(PLAIN, x))
    np.testing.assert_array_equal(run(CLASSIFIER, TURNED.iloc[4]), run(PLAIN, x[4]))
    with pytest.raises(pfp.PfpError, match="lacks the network's column 'age'"):
        run(CLASSIFIER, TURNED.drop(columns="age"))


def test_unusual_column_labels():
    expected = pfp.propagate(PLAIN, TABLE.to_numpy()).mean
    decomposed = TURNED.rename(columns=lambda name: unicodedata.normalize("NFD", name))
    for table in (decomposed, TURNED.rename(columns={"note": 7}), pd.DataFrame(TABLE.to_numpy())):
        np.testing.assert_array_equal(pfp.propagate(CLASSIFIER, table).mean, expected)
    row = TURNED.assign(age=True).iloc[0]
    np.testing.assert_array_equal(
        pfp.propagate(CLASSIFIER, row).mean, pfp.propagate(PLAIN, [1, *TABLE.iloc[0, 1:]]).mean
    )
    spectra = TABLE.set_axis([400, 450, 500], axis=1)
    np.testing.assert_array_equal(
        pfp.propagate(PLAIN.with_names(features=spectra), spectra.iloc[:, ::-1]).mean, expected
    )
    with pytest.raises(pfp.PfpError, match="several columns named 'age'"):
        pfp.propagate(CLASSIFIER, TURNED.rename(columns={"note": "age"}))


def test_named_pixels_are_found_in_either_layout():
    x = RNG.random((2, 2, 6, 5))
    table = pd.DataFrame(x.reshape(2, -1)).add_prefix("pixel")
    net = small_cnn().with_names(features=table)
    for laid_out in (net, pfp.layouts.channels_last(net)):
        np.testing.assert_allclose(pfp.propagate(laid_out, table.iloc[:, ::-1]).mean, pfp.propagate(net, x).mean)


@pytest.mark.parametrize(
    ("names", "message"),
    [({"features": "abc"}, "list"), ({"classes": [*"aab"]}, "different"), ({"targets": NAMES}, "has 0 targets")],
)
def test_names_that_do_not_fit_are_refused(names, message):
    with pytest.raises(pfp.PfpError, match=message):
        PLAIN.with_names(**names)


def test_a_regressor_takes_the_names_of_its_data():
    price = pd.Series(RNG.normal(size=6), index=[*"uvwxyz"], name="price")
    net = pfp.models.regressor(TABLE, price)
    assert net.names == {"features": tuple(TABLE), "targets": ("price",)}
    np.testing.assert_array_equal(net.head.targets(price, 6)[:, 0], price)
    assert pfp.models.regressor(TABLE.to_numpy(), TABLE.iloc[:, :2]).names == {"targets": ("age", "größe")}
    assert pfp.models.regressor(pd.DataFrame(TABLE.to_numpy()), price.rename(None)).names == {}


def test_changes_keep_the_names_and_names_keep_the_digest():
    discrete = pfp.models.discretize(CLASSIFIER)
    probable = pfp.models.most_probable(discrete, TURNED)
    assert digest(probable) == digest(pfp.models.most_probable(discrete, TABLE.to_numpy()))
    for net in (CLASSIFIER.rescale(2), NETS["softmax"].body, probable, pickle.loads(pickle.dumps(CLASSIFIER))):
        assert net.names == CLASSIFIER.names
    assert digest(CLASSIFIER) == digest(PLAIN)


def test_labels_are_matched_to_the_class_names():
    text, numbers = ["cat", "dog", "cat"], [2, 0, 2]
    one_hot = pd.DataFrame(np.eye(3)[numbers], columns=NAMES).iloc[:, ::-1]
    for y in (text, np.array(text), pd.Series(text), pd.Categorical(text), pd.DataFrame({"kind": text}), numbers):
        assert CLASSIFIER.head.targets(y, 3).tolist() == numbers
    for y in (text, one_hot):
        np.testing.assert_array_equal(NETS["labels"].head.targets(y, 3), np.eye(3)[numbers])
    assert NETS["binary"].head.targets(NAMES[1::-1], 2).tolist() == [1, 0]
    assert PLAIN.with_names(classes=[7, 1, 0]).head.targets(pd.Categorical([0, 7]), 2).tolist() == [2, 0]
    with pytest.raises(pfp.PfpError, match="hold 'cow', but the classes are 'dog'"):
        CLASSIFIER.head.targets(["cow"], 1)
    with pytest.raises(pfp.PfpError, match="with_names"):
        PLAIN.head.targets(text, 3)


def test_targets_are_matched_by_name():
    net, y = NETS["targets"], RNG.normal(size=(6, 3))
    table, prediction = pd.DataFrame(y, columns=NAMES).iloc[:, ::-1], pfp.predict(pfp.propagate(net, TABLE))
    np.testing.assert_array_equal(net.head.loss_targets(table, 6), net.head.loss_targets(y, 6))
    for score in (pfp.metrics.nll, pfp.metrics.crps, pfp.metrics.coverage, pfp.metrics.rmse):
        assert score(prediction, table) == score(prediction, y)
    with pytest.raises(pfp.PfpError, match="lacks the network's column 'cat'"):
        prediction.cdf(table.rename(columns={"cat": "cow"}))


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
def test_predictions_know_the_names(net):
    out, draws = pfp.propagate(net, TABLE), pfp.sample(net, TABLE, n=4)
    results = out, out[1:3], out[2], draws, draws[:2, [1, 3]], pfp.hybrid(net, TABLE, 2, first="sample", n=2)
    for result in (*results, *pickle.loads(pickle.dumps(results))):
        assert names_in(pfp.predict(result)) == net.head.names
    assert net.head.names[0] == "dog"


@pytest.mark.parametrize("strategy", ["pass", pytest.param("draws", marks=pytest.mark.long)])
def test_compiled_predictions_know_the_names(strategy):
    fast = pfp.compile(CLASSIFIER, strategy=strategy)
    for prediction in (fast.predict(TABLE), pfp.predict(fast(TABLE)[:2]), pfp.predict(fast(TABLE), link="probit")):
        assert prediction.class_names == NAMES
        assert prediction.table["label"].tolist() == [NAMES[k] for k in prediction.labels]


def test_names_follow_a_selection_of_columns():
    for net in (CLASSIFIER, NETS["targets"]):
        assert names_in(pfp.predict(pfp.sample(net, TABLE, n=4)[..., ::-1])) == NAMES[::-1]
        assert names_in(pfp.predict(pfp.propagate(net, TABLE)[:, [2, 0]])) == ("cat", "dog")


def test_tables_and_plots_show_the_names_as_text():
    classes, labels, targets = (pfp.predict(pfp.propagate(NETS[k], TABLE)) for k in ("classes", "labels", "targets"))
    assert "mean_cat" in targets.table
    assert "<b>" not in targets._repr_html_()
    assert labels.table["labels"].tolist() == [", ".join(np.array(NAMES)[row == 1]) for row in labels.labels]
    bars, others, rows, fit = (figure := plots.figure(1, 4)).axes
    classes.plot(ax=bars)
    labels.plot(ax=others)
    plots.logits(np.zeros(3), 1.0, RNG.normal(size=(9, 3)), ax=rows, classes=NAMES)
    targets.plot(TABLE["$x^$"], TABLE.set_axis(NAMES[::-1], axis=1), target=NAMES[1], ax=fit)
    figure.canvas.draw()  # it fails on a name that is read as mathematics
    for ticks in (bars.get_xticklabels(), others.get_xticklabels(), rows.get_yticklabels()):
        assert tuple(tick.get_text() for tick in ticks) == NAMES
    assert (fit.get_xlabel(), fit.get_ylabel()) == ("$x^$", NAMES[1])


def test_a_study_matches_columns_and_labels_for_all_its_models():
    data = pfp.figures.Dataset("Pets", TURNED, ["cat", "dog"] * 3)
    found = pfp.figures.Study({"A": PLAIN, "B": CLASSIFIER}, data)._sets.given["familiar"]
    np.testing.assert_allclose(found.x, TABLE, rtol=1e-6)
    assert (found.y.tolist(), found.classes) == ([2, 0] * 3, NAMES)
    with pytest.raises(pfp.PfpError, match="order of their features"):
        pfp.figures.Study({"A": PLAIN.with_names(features=TABLE.columns[::-1]), "B": CLASSIFIER}, data)


def test_numeric_labels_are_names_or_positions_and_never_guessed(tmp_path):
    net = PLAIN.with_names(classes=[1, 2, 3])
    prediction = pfp.predict(pfp.propagate(net, TABLE))
    names = np.asarray(prediction.labels) + 1
    assert net.head.targets([3, 1, 2], 3).tolist() == net.head.targets([2, 0, 1], 3).tolist() == [2, 0, 1]
    assert net.head.targets(pd.Categorical([2.0, 1.0]), 2).tolist() == [1, 0]
    with pytest.raises(pfp.PfpError, match="names or positions"):
        net.head.targets([2, 1], 2)
    TABLE.assign(y=names).to_csv(tmp_path / "table.csv", index=False)
    read = pfp.datasets.read(tmp_path / "table.csv", net, target="y")
    for y in (names.astype(str), prediction.labels, read.y, net.head.targets(names.astype(str), 6)):
        assert pfp.metrics.accuracy(prediction[1:], y[1:]) == 1


def test_rows_and_uncertain_tables_are_matched_by_name_too():
    turned, var = TURNED.drop(columns="note"), TABLE**2
    expected = pfp.propagate(PLAIN, pfp.Gaussian(TABLE.to_numpy(), var.to_numpy()))
    for x in (pfp.Gaussian(turned, var), pfp.Gaussian(turned, turned.to_numpy() ** 2)[:]):
        np.testing.assert_allclose(pfp.propagate(CLASSIFIER, x).var, expected.var)
    np.testing.assert_allclose(pfp.to_torch(CLASSIFIER)(turned, var).var.detach(), expected.var, rtol=1e-3)
    np.testing.assert_array_equal(
        pfp.compile_twin(CLASSIFIER)(pfp.Gaussian(turned, var)), pfp.compile_twin(PLAIN)(TABLE.to_numpy())
    )
    net, plain = PLAIN.with_names(features=list("abc")), pfp.propagate(PLAIN, TABLE).mean
    frame = TABLE.set_axis(list("abc"), axis=1)[list("cab")]
    for rows in (list(frame.itertuples()), [row for _, row in frame.iterrows()]):
        np.testing.assert_allclose(pfp.propagate(net, rows).mean, plain)
    np.testing.assert_allclose(pfp.to_torch(net)(frame).mean.detach(), plain, rtol=1e-3, atol=1e-5)
    with pytest.raises(pfp.PfpError, match="lacks the network's columns"):
        pfp.propagate(net, pd.concat({"group": frame}, axis=1))


def test_labels_from_a_file_keep_their_names(tmp_path):
    (tmp_path / "levels.csv").write_text("a,b,c,y\n1,0,0,low\n0,1,0,mid\n0,0,1,high\n")
    data = pfp.datasets.read(tmp_path / "levels.csv", target="y")
    net = pfp.Network([layers.Dense(pfp.Gaussian(6 * np.eye(3), 0.01))], (3,))
    named = net.with_names(classes=["low", "mid", "high"])
    assert pfp.metrics.accuracy(pfp.predict(pfp.propagate(named, data.x[1:])), data.y[1:]) == 1
    assert named.head.targets(data.y, 3).tolist() == [0, 1, 2]
    assert pfp.training.train(PLAIN, data.x, data.y, epochs=1).network.class_names == data.classes


def test_some_names_that_are_numbers_are_enough_to_make_numeric_labels_ambiguous():
    with pytest.raises(pfp.PfpError, match="names or positions"):
        PLAIN.with_names(classes=["1", "2", "3+"]).head.targets([1, 2], 2)


def test_training_asks_about_labels_that_differ_only_in_case():
    with pytest.raises(pfp.PfpError, match="differ only in case"):
        pfp.training.train(PLAIN, TABLE, ["café", "CAFÉ", "tea"] * 2, epochs=1)
