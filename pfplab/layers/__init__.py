"""Layers, with PyTorch's argument names, defaults and weight layouts."""

from pfplab.layers import traits as traits
from pfplab.layers.activation import LeakyReLU, ReLU, Sign
from pfplab.layers.base import Elementwise, Layer
from pfplab.layers.batch_norm import BatchNorm
from pfplab.layers.containers import Add, Concat, Residual
from pfplab.layers.curves import ELU, SELU, Hardswish, Hardtanh, Mish, ReLU6, SiLU, Softplus, TanhGELU
from pfplab.layers.dropout import Dropout, Dropout1d, Dropout2d
from pfplab.layers.gelu import GELU
from pfplab.layers.group_norm import GroupNorm, LayerNorm
from pfplab.layers.head import BernoulliHead, GaussianHead, HeteroscedasticHead, ValuesHead
from pfplab.layers.linear import Conv1d, Conv2d, Dense
from pfplab.layers.normalization import Normalize, Scale
from pfplab.layers.permute import Permute
from pfplab.layers.pooling import AvgPool2d, GlobalAvgPool2d, MaxPool2d
from pfplab.layers.pooling1d import AvgPool1d, MaxPool1d
from pfplab.layers.prelu import PReLU
from pfplab.layers.reduction import Reduce
from pfplab.layers.shape import Flatten, Reshape
from pfplab.layers.sigmoid import Sigmoid, Tanh
from pfplab.layers.slicing import Pad, Slice
from pfplab.layers.softmax import Softmax

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Add",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BernoulliHead",
    "Concat",
    "Conv1d",
    "Conv2d",
    "Dense",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Elementwise",
    "Flatten",
    "GaussianHead",
    "GlobalAvgPool2d",
    "GroupNorm",
    "Hardswish",
    "Hardtanh",
    "HeteroscedasticHead",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1d",
    "MaxPool2d",
    "Mish",
    "Normalize",
    "PReLU",
    "Pad",
    "Permute",
    "ReLU",
    "ReLU6",
    "Reduce",
    "Reshape",
    "Residual",
    "Scale",
    "SiLU",
    "Sigmoid",
    "Sign",
    "Slice",
    "Softmax",
    "Softplus",
    "Tanh",
    "TanhGELU",
    "ValuesHead",
]
