"""The kernels that add up products: their loops, and how their operands lie in memory."""

import math
from dataclasses import dataclass
from typing import Any

from pfplab.backend import Window
from pfplab.checks import Shape

_CACHE_LINE = 16  # numbers in float32
#: The window of a dense layer.
POINTWISE = Window((1, 1))


@dataclass(frozen=True, kw_only=True)
class Contraction:
    """Convolutions with channels in vector lanes. The defaults are a dense layer: one position, a 1×1 window.

    The operands, with L the lanes and T all terms::

        x        (rows, T, height', width', outer, depth)    or, if `groups_in_lanes`,
                 (rows, T, height', width', depth, vectors·L)
        weight   (outer, vectors, T, kernel rows, kernel columns, depth, L); L is third unless `packed`
        bias     (outputs, outer, vectors, L), followed by as many scales if the weights are `half`
        outputs  (rows, height, width, outer, vectors, L) each

    The lanes hold a group's output channels and `outer` counts the groups. Where groups have too
    few channels for that, as in a depthwise convolution, the two swap.

    Attributes
    ----------
    terms : tuple of int
        How many convolutions are added up in each output.
    tile : (rows, height, width, vectors)
        The outputs that stay in registers. Each length divides its axis.
    joint : bool
        All outputs share one loop.
    squares : bool
        The last term's weights are computed by squaring the first's, instead of being loaded.
    slides : bool
        The window's columns are unrolled, so that neighbouring outputs share the loads of their inputs.
    """

    rows: int
    height: int = 1
    width: int = 1
    outer: int = 1
    vectors: int
    lanes: int
    terms: Shape = (1,)
    depth: int
    window: Window = POINTWISE
    input_size: Shape = (1, 1)
    tile: Shape
    groups_in_lanes: bool
    packed: bool = True
    half: bool = False
    joint: bool = False
    squares: bool = False
    slides: bool = False

    @property
    def x_shape(self) -> Shape:
        channels = (self.depth, self.vectors * self.lanes) if self.groups_in_lanes else (self.outer, self.depth)
        return (self.rows, sum(self.terms), *self.input_size, *channels)

    def x_channel(self, outer: Any, vector: Any, lane: Any, depth: Any) -> tuple[Any, Any]:
        """The last two indices into x for one product."""
        return (depth, vector * self.lanes + lane) if self.groups_in_lanes else (outer, depth)

    @property
    def weight_shape(self) -> Shape:
        products = (sum(self.terms), *self.window.kernel, self.depth)
        return (self.outer, self.vectors, *((*products, self.lanes) if self.packed else (self.lanes, *products)))

    @property
    def bias_shape(self) -> Shape:
        return (len(self.terms) * (1 + self.half), *self.out_shape[3:])

    @property
    def out_shape(self) -> Shape:
        return (self.rows, self.height, self.width, self.outer, self.vectors, self.lanes)

    @property
    def work(self) -> int:
        """Multiply-adds, padding included."""
        return math.prod(self.out_shape) * sum(self.terms) * math.prod(self.window.kernel) * self.depth


class Gram(Contraction):
    """Each row of x times each row of the weights, with both in the lanes, which are left unsummed.

    x is (rows, depth, L), the weights are (vectors, depth, L), and the output is (rows, vectors, L).
    """

    @property
    def x_shape(self) -> Shape:
        return (self.rows, 1, 1, 1, self.depth, self.lanes)

    def x_channel(self, outer: Any, vector: Any, lane: Any, depth: Any) -> tuple[Any, Any]:
        return depth, lane


@dataclass(frozen=True, kw_only=True)
class Winograd(Contraction):
    """A convolution that takes fewer multiply-adds, as `pfplab.compiler.plan.winograd` explains.

    Each `tile` of outputs comes from one dense `product` at each of its `points`. The weights and the biases are those
    of the products. Two further operands hold the inputs and the outputs of the products, for a block of tiles.
    """

    product: Contraction

    @property
    def points(self) -> Shape:
        """Along each axis, as many as a tile has inputs."""
        return tuple(step + length - 1 for step, length in zip(self.tile[1:3], self.window.kernel, strict=True))

    @property
    def tiles(self) -> Shape:
        return self.rows, self.height // self.tile[1], self.width // self.tile[2]

    @property
    def blocks(self) -> int:
        return -(-math.prod(self.tiles) // self.product.rows)

    @property
    def input_lanes(self) -> int:
        """Fewer channels than lanes are rounded up to a power of two, and so reach into a spare position."""
        return min(self.lanes, 1 << (self.depth - 1).bit_length())

    @property
    def point_steps(self) -> Shape:
        """From one point to the next in the two further operands. An odd number of lines fills a cache evenly."""
        sizes = math.prod(self.product.x_shape) + self.input_lanes, math.prod(self.product.out_shape)
        return tuple((-(-size // _CACHE_LINE) | 1) * _CACHE_LINE for size in sizes)

    @property
    def work(self) -> int:
        return self.blocks * math.prod(self.points) * self.product.work
