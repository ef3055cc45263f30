"""The baselines that run the deterministic network from its ONNX graph, both with their telemetry off."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from pfplab.analysis.speed.onnx_twin import onnx_model
from pfplab.checks import Shape
from pfplab.errors import InputError, UnavailableError, how_to_install
from pfplab.network import Network

PlainPass = Callable[[np.ndarray], np.ndarray]
_TELEMETRY = "openvino_telemetry"


def onnx_session(net: Network, threads: int = 1) -> PlainPass:
    """The ordinary pass in ONNX Runtime, fully optimised."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = _import_with_onnx("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(onnx_model(net), options, ["CPUExecutionProvider"])
    outputs = [session.get_outputs()[0].name]
    return lambda x: session.run(outputs, {"x": x})[0]


def openvino_session(net: Network, threads: int = 1) -> PlainPass:
    """The ordinary pass in OpenVINO. It is compiled for each batch size, since fixed shapes are faster."""
    openvino = _import_openvino()
    core, graph = openvino.Core(), onnx_model(net)
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 or float16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # no other method is pinned to a core
    }

    @functools.cache
    def compiled(shape: Shape) -> tuple[Any, np.ndarray, np.ndarray]:
        try:
            model = core.read_model(graph)
            model.reshape(list(shape))
            request = core.compile_model(model, "CPU", settings).create_infer_request()
        except Exception as error:  # its frontend's errors have no narrower base
            raise InputError(f"OpenVINO cannot compile this network.\n{error}") from error
        return request, request.get_input_tensor().data, request.get_output_tensor().data

    def run(x: np.ndarray) -> np.ndarray:
        """`infer` is slow to convert an argument, so the input goes into the request's own array."""
        request, staged, out = compiled(x.shape)
        staged[...] = x
        request.infer(share_outputs=True)
        return out.copy()

    return run


def _import_openvino() -> ModuleType:
    """Importing OpenVINO sends an event and writes to the home folder, unless its telemetry package seems absent."""
    loaded = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return _import_with_onnx("openvino")
    finally:
        del sys.modules[_TELEMETRY]
        if loaded is not None:
            sys.modules[_TELEMETRY] = loaded


def _import_with_onnx(runtime: str) -> ModuleType:
    try:
        importlib.import_module("onnx")
        return importlib.import_module(runtime)
    except ImportError as error:
        raise UnavailableError(f"This needs {error.name}.\n{how_to_install(f'onnx {runtime}')}") from error
