"""The published form of the linear rule, which is here to be timed."""

from dataclasses import fields

from pfplab.backend import Backend, Moments
from pfplab.backend.tensors import total
from pfplab.distributions import Correlated, Tied
from pfplab.layers import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Dense, Layer
from pfplab.layers.linear import Linear
from pfplab.network import Network


class _Raw(Linear):
    def weighted_variance(self, ops: Backend, x: Moments, weight: Moments) -> object:
        if x.var is None or weight.var is None:
            return super().weighted_variance(ops, x, weight)
        x_square, weight_square = x.mean * x.mean, weight.mean * weight.mean
        raw = self.contract(ops, total(x_square, x.var), weight_square + weight.var)
        return ops.maximum(raw + self.contract(ops, x_square, -weight_square), 0.0)


_RAW = {
    kind: type(kind.__name__, (kind, _Raw), {}) for kind in (Dense, Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d)
}


def with_raw_moments(net: Network) -> Network:
    """`net` with variances computed as E[w²]·E[x²] - M²·m²."""

    def change(_: object, layer: Layer) -> Layer:
        raw = _RAW.get(type(layer))  # type: ignore[arg-type]
        if raw is None or any(isinstance(each, Correlated | Tied) for each in layer.parameters().values()):
            return layer
        return raw(**{field.name: getattr(layer, field.name) for field in fields(layer)})

    return net.unadapted.map_layers(change)
