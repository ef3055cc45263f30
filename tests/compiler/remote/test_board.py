import copy
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pfplab as pfp
from pfplab.cli import main
from pfplab.compiler.plan import records
from pfplab.compiler.target import host
from tests.support import assert_within_tolerance, random_dense, small_cnn

PATIENCE = 120  # for what must succeed on a busy machine
NET = pfp.Network([random_dense(np.random.default_rng(0), 6, 9), pfp.layers.ReLU()], (6,))
X = np.random.default_rng(1).normal(size=(5, 6))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts a server or a tracker, and returns its process group and its port. All end with the module."""
    command = [sys.executable, str(Path(__file__).with_name("serve.py"))]
    env = os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("board"))}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as launcher:

        def start(**options):
            print(json.dumps(options), file=launcher.stdin, flush=True)
            return tuple(map(int, launcher.stdout.readline().split()))

        yield start


@pytest.fixture(scope="module")
def address(start):
    return f"127.0.0.1:{start()[1]}"


@pytest.fixture(scope="module")
def tracker(start):
    from tvm import rpc

    _, port = start(tracker=True)
    start(key="desk", tracker_addr=["127.0.0.1", port])
    session, end = rpc.connect_tracker("127.0.0.1", port), time.monotonic() + PATIENCE
    while not session.summary()["server_info"] and time.monotonic() < end:
        time.sleep(0.02)
    return f"127.0.0.1:{port}"


def board_at(port, timeout=PATIENCE):
    return pfp.Board(f"127.0.0.1:{port}", target="host", timeout=timeout)


@pytest.fixture
def board(address):
    with pfp.Board(address, target="host", timeout=PATIENCE) as board:
        yield board


def test_a_convolutional_network_matches_the_reference(board, monkeypatch):
    net = small_cnn()
    x, fast = np.random.default_rng(0).random((3, *net.input_shape)), board.compile(net, strategy="pass")
    assert_within_tolerance(fast(x), pfp.propagate(net, x))
    monkeypatch.setattr("pfplab.compiler.remote.runner._WORK_FOR_A_CALL", 1)
    assert_within_tolerance(fast(x), pfp.propagate(net, x))
    assert fast(x[:0]).mean.shape == (0, *net.output_shape)


def test_the_default_takes_the_same_draws_as_here(board):
    net, x = small_cnn(), np.random.default_rng(0).random((3, 2, 6, 5))
    with pytest.warns(UserWarning, match="fixed draws"):
        fast, here = board.compile(net), pfp.compile(net)
    assert fast.strategy == "draws"
    np.testing.assert_allclose(fast(x).draws, here(x).draws, atol=1e-5)
    np.testing.assert_allclose(fast.predict(x).probs, here.predict(x).probs, atol=1e-5)


def test_gaussian_inputs_predictions_and_bad_inputs(board, address):
    fast, uncertain = board.compile(NET, strategy="pass"), pfp.Gaussian(X, np.full_like(X, 0.3))
    assert_within_tolerance(fast(uncertain), pfp.propagate(NET, uncertain))
    np.testing.assert_allclose(fast.predict(X).probs, pfp.predict(pfp.propagate(NET, X)).probs, atol=1e-4)
    with pytest.raises(pfp.PfpError, match="overflowed"):
        fast(1e30 * X)
    with pytest.raises(pfp.PfpError, match="input"):
        fast(np.nan * X)
    again = pfp.Board(address, target="host", timeout=PATIENCE)  # as when a cell runs twice
    assert_within_tolerance(again.compile(NET, strategy="pass")(X), fast(X))


def test_benchmark_and_profile_through_a_tracker(tracker, tmp_path):
    board = pfp.Board(tracker=tracker, key="desk", target="host", timeout=PATIENCE)
    result = board.benchmark(NET, batch_sizes=[1, 3], draws=2, methods=["twin", "sampling"], seconds=0)
    assert list(result.table.method) == ["pfp", "twin", "sampling"] * 2
    assert all(0 < m.timing.low <= m.timing.median <= m.timing.high for m in result.measurements)
    result.save(tmp_path / "bench.json")
    assert pfp.Benchmark.load(tmp_path / "bench.json").cpu == result.cpu
    layers = board.profile(NET, seconds=0).operators["scheduled"]
    assert list(layers) == ["0 Dense", "1 ReLU", "sweep"]
    assert min(layers.values()) > 0


def test_a_tracker_without_the_key_names_its_keys(tracker):
    with pytest.raises(pfp.PfpError, match=r"no board with the key 'shelf'\. It has: 'desk'"):
        pfp.Board(tracker=tracker, key="shelf", target="host", timeout=PATIENCE).compile(NET, strategy="pass")


@pytest.mark.parametrize("listens", [False, True])
@pytest.mark.parametrize(("option", "what"), [("address", "board"), ("tracker", "tracker")])
def test_a_closed_or_silent_port(option, what, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        where = f"127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(pfp.PfpError, match=f"Cannot reach the {what} at {where}: {'no answer' * listens}"):
            pfp.Board(**{option: where}, key="desk", target="host", timeout=0.2).tune(NET)


def test_a_board_that_falls_silent(start):
    group, port = start()
    fast = board_at(port).compile(NET, strategy="pass")
    hasty = board_at(port, timeout=0.3).compile(NET, strategy="pass")
    fast(X)
    os.killpg(group, signal.SIGSTOP)
    with pytest.raises(pfp.PfpError, match=r"Lost the board .* silent for 0\.3 s"):
        hasty(X)
    os.killpg(group, signal.SIGCONT)
    assert_within_tolerance(fast(X), pfp.propagate(NET, X))


def test_killing_the_server_midway_loses_no_trial(start, monkeypatch, tmp_path):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    (group, port), append, stored = start(), records.append, []

    def append_and_kill(path, trial):
        append(path, trial)
        stored.append((path, trial))
        if len(stored) == 2:
            os.killpg(group, signal.SIGKILL)

    monkeypatch.setattr(records, "append", append_and_kill)
    with pytest.raises(pfp.PfpError, match=r"(?s)Lost the board.*Every finished trial is stored"):
        board_at(port).tune(NET, 3600, progress=False)
    assert all(trial.seconds > 0 for _, trial in stored)
    assert board_at(port).tune(NET, 0).kernels.trials.sum() == 2

    with board_at(start()[1]) as board:
        assert board.tune(NET, 1e-3, progress=False).kernels.trials.sum() >= 2
        path, trial = stored[0]
        append(path, records.Trial(trial.trace, 1.0, 2.0, adopted=True))
        fast = board.compile(NET, strategy="pass")
        assert trial.trace in dict(fast._program.traces).values()
        assert_within_tolerance(fast(X), pfp.propagate(NET, X))


@pytest.mark.skipif(sys.platform != "linux" or not host().mcpu.startswith("x86"), reason="needs Linux on x86")
@pytest.mark.parametrize(("target", "name"), [("pi3", "32-bit ARM"), ("pi4", "64-bit ARM")])
def test_code_for_another_architecture(address, target, name):
    with pytest.raises(pfp.PfpError, match=f"is for {name}, but the board's server runs on 64-bit x86"):
        pfp.Board(address, target=target, timeout=PATIENCE).compile(NET, strategy="pass")(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"address": "127.0.0.1:1", "tracker": "127.0.0.1:2"}, "either"),
        ({"address": "127.0.0.1"}, "host and a port"),
        ({"address": "127.0.0.1:70000"}, "host and a port"),
        ({"tracker": "127.0.0.1:1"}, "key"),
        ({"address": "127.0.0.1:1", "timeout": 0}, "timeout"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Board(**options, target="host")


def test_the_commands(address, tracker, tmp_path, monkeypatch, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as end:
            main(words)
        return end.value.code or 0, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    pfp.save(NET, "net.safetensors")
    common = ["net.safetensors", "--target", "host", "--timeout", str(PATIENCE)]
    assert run("bench", *common, "--rpc", address, "--batch-sizes", "1", "--seconds", "0")[0] == 0
    assert "RPC" in pfp.Benchmark.load("pfplab-bench/bench.json").cpu
    code, text = run("tune", *common, "--tracker", tracker, "--key", "shelf")
    assert code and "no board with the key" in text
    code, text = run("tune", *common)
    assert code and "--rpc" in text
    code, text = run("bench", *common, "--rpc", address, "--ablation")
    assert code and "--ablation" in text


def test_a_copy_of_a_model_shares_the_connection(board):
    fast = board.compile(NET, strategy="pass")
    for model in (fast, copy.copy(fast), copy.deepcopy(fast)):
        assert_within_tolerance(model(X), pfp.propagate(NET, X))


def test_windows_is_told_that_it_reaches_no_board(board, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(pfp.PfpError, match="from Windows"):
        board.compile(NET, strategy="pass")
