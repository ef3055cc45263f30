"""ONNX Runtime and OpenVINO as baselines."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pfplab as pfp
from pfplab.analysis.speed import runtimes

USE_BOTH = """
import sys
import numpy as np
import pfplab as pfp
from pfplab.analysis.speed.runtimes import onnx_session, openvino_session

for session in (onnx_session, openvino_session):
    assert session(pfp.Network([pfp.layers.ReLU()], (2,)))(np.float32([[-1, 2]])).tolist() == [[0, 2]]
assert hasattr(sys.modules["openvino"], "convert_model")
print("ran")
import openvino_telemetry
"""


def test_no_telemetry_is_loaded_and_nothing_is_written(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("print('the mock is loaded')")
    (home := tmp_path / "home").mkdir()
    paths = os.pathsep.join(map(str, [tmp_path, Path(pfp.__file__).parents[1]]))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "ORT_"))}
    environment |= {"HOME": str(home), "PYTHONPATH": paths}
    printed = subprocess.check_output([sys.executable, "-c", USE_BOTH], env=environment, text=True)
    assert printed.splitlines() == ["ran", "the mock is loaded"]  # only by the user's own import
    assert not list(home.iterdir())


def test_openvino_gets_float32_and_the_threads(monkeypatch):
    core, compiled = runtimes._import_openvino().Core, []
    original = core.compile_model
    monkeypatch.setattr(core, "compile_model", lambda *args: compiled.append(original(*args)) or compiled[-1])
    run = runtimes.openvino_session(pfp.load("mlp"))
    for batch in (2, 3, 2):
        assert run(pfp.datasets.load("mnist", "sample")[0][:batch]).shape == (batch, 10)
    assert len(compiled) == 2
    assert compiled[0].get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert compiled[0].get_property("INFERENCE_NUM_THREADS") == 1


def test_a_graph_that_openvino_refuses_is_a_reason_to_skip_it(monkeypatch):
    monkeypatch.setattr(runtimes, "onnx_model", lambda net: b"no graph")
    with pytest.raises(pfp.errors.InputError, match="OpenVINO cannot compile"):
        runtimes.openvino_session(pfp.load("mlp"))(pfp.datasets.load("mnist", "sample")[0][:1])
