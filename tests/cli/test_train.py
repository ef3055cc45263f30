import numpy as np
import pytest
import torch

import pfplab as pfp
from pfplab.cli import main


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    x, y = pfp.datasets.load("mnist", "sample")
    monkeypatch.setattr(pfp.datasets, "load", lambda name, split: {("mnist", "train"): (x[:64], y[:64])}[name, split])
    threads = torch.get_num_threads()
    yield x[:64], y[:64]
    torch.set_num_threads(threads)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["train", *map(str, arguments)])
    return stop.value.code


def test_writes_what_the_library_trains(tmp_path, capsys, few_examples):
    settings = {"epochs": 2, "batch_size": 16, "learning_rate": 0.01, "kl_weight": 0.1, "prior_std": 0.5, "seed": 3}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    assert run("lenet5", "--out", tmp_path / "command", *options) == 0
    pfp.save(pfp.training.train(pfp.models.lenet5(seed=3), *few_examples, **settings).network, tmp_path / "library")
    assert (tmp_path / "command").read_bytes() == (tmp_path / "library").read_bytes()
    assert "accuracy" in capsys.readouterr().out


def test_makes_the_weights_discrete_first(tmp_path, few_examples):
    pfp.save(net := pfp.models.mlp(widths=(5,)), tmp_path / "real")
    assert run(tmp_path / "real", "--weights=quinary", "--logit-rate=0.2", "--epochs=1", "--out", tmp_path / "out") == 0
    trained = pfp.training.train(pfp.models.discretize(net, "quinary"), *few_examples, epochs=1, logit_rate=0.2).network
    np.testing.assert_array_equal(pfp.load(tmp_path / "out")[2].weight.probs, trained[2].weight.probs)


def test_the_resnet_learns_garments_by_default(tmp_path, monkeypatch, few_examples):
    monkeypatch.setattr(pfp.datasets, "load", lambda name, split: {"fashion-mnist": few_examples}[name])
    assert run("resnet", "--out", tmp_path / "model", "--epochs=1", "--freeze-after=0") == 0
    norm = pfp.load(tmp_path / "model")[2]
    assert (norm.running_var == 1).all()
    assert (norm.weight != 1).all()


@pytest.mark.parametrize("model", ["mlp", "lenet5", "resnet"])
def test_a_new_model_fits_colour_images(tmp_path, monkeypatch, model):
    x = np.random.default_rng(0).random((20, 3, 32, 32), np.float32) * np.float32([1, 0.5, 0.2])[:, None, None]
    monkeypatch.setattr(pfp.datasets, "load", lambda name, split: {"cifar10": (x, np.arange(20) % 10)}[name])
    assert run(model, "--data=cifar10", "--out", tmp_path / "model", "--epochs=1") == 0
    net = pfp.load(tmp_path / "model")
    assert (net.input_shape, net.output_shape) == ((3, 32, 32), (10,))
    standardised = pfp.propagate(pfp.Network(net.layers[:1], net.input_shape), x).mean
    np.testing.assert_allclose(standardised.mean((0, 2, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(standardised.std((0, 2, 3)), 1, atol=1e-5)


def test_starts_from_a_saved_model(tmp_path):
    path, start = tmp_path / "model.safetensors", pfp.models.mlp(seed=5)
    pfp.save(start, path)
    assert run(path, "--out", path, "--epochs=1", "--learning-rate=0.001") == 0
    assert abs(pfp.load(path)[2].weight.mean - start[2].weight.mean).max() == pytest.approx(0.001, rel=0.01)


@pytest.mark.parametrize(("options", "kind"), [([], pfp.Gaussian), (["--no-make-bayesian"], np.ndarray)])
def test_an_ordinary_model_becomes_bayesian(tmp_path, options, kind):
    pfp.save(pfp.models.mlp(widths=()).map_parameters(lambda _, __, each: each.mean), path := tmp_path / "model")
    assert run(path, "--out", path, "--epochs=1", *options) == 0
    assert isinstance(pfp.load(path)[2].weight, kind)


def test_the_command_leaves_the_schedule_to_the_library(tmp_path, monkeypatch):
    given, train = {}, pfp.training.train
    monkeypatch.setattr(
        pfp.training, "train", lambda *data, **settings: given.update(settings) or train(*data, epochs=1)
    )
    assert run("mlp", "--out", tmp_path / "model") == 0
    assert [given[name] for name in ("epochs", "learning_rate", "kl_warmup")] == [None] * 3


def test_a_failed_run_keeps_the_old_file(tmp_path, capsys):
    path = tmp_path / "model.safetensors"
    path.write_text("old")
    assert run("mlp", "--out", path, "--learning-rate=1e6") == 1
    assert "diverged" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_path_that_cannot_be_written_is_refused_before_training(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pfp.training, "train", None)
    assert run("mlp", "--out", tmp_path) == 1
    assert "Cannot write" in capsys.readouterr().err


def test_trains_a_regressor_with_validation_and_a_checkpoint(tmp_path, capsys, monkeypatch, few_examples):
    x = few_examples[0][:, 0, 14, 12:15]
    monkeypatch.setattr(pfp.datasets, "load", lambda name, split: {"sine": (x, x.sum(1))}[name])
    command = ["regressor", "--data=sine", "--noise=aleatoric", "--width=4", "--width=5", "--validate", "--epochs=2"]
    command += ["--out", tmp_path / "model", "--checkpoint", tmp_path / "run"]
    assert run(*command, "--method=pfp", "--prior=laplace", "--kl-warmup=1") == 0
    assert "validation_rmse" in capsys.readouterr().out
    assert pfp.load(tmp_path / "model").shapes[-4:] == [(5,), (5,), (2,), (1,)]
    assert run(*command) == 1
    assert "'laplace' then" in capsys.readouterr().err


def test_a_missing_device_is_refused_before_the_data_are_loaded(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pfp.datasets, "load", None)
    assert run("mlp", "--out", tmp_path / "model", "--device", f"cuda:{torch.cuda.device_count()}") == 1
    assert "cannot train on the device 'cuda:" in capsys.readouterr().err


def test_the_device_reaches_the_library(tmp_path, monkeypatch):
    devices, train = [], pfp.training.train

    def recording(*arguments, device, **settings):
        devices.append(device)
        return train(*arguments, device=device, **settings)

    monkeypatch.setattr(pfp.training, "train", recording)
    assert run("mlp", "--out", tmp_path / "model", "--epochs=1", "--device=cpu:0") == 0
    assert devices == ["cpu:0"]
