"""The layers of a transformer, each with its gradient.

They are broken down as PyTorch breaks them down: a normalization or an activation computes in f32,
and rounds once to its operand's dtype.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kir import Extent, Function, Value, concat, product

# From the gradients of a layer's results to those of its operands.
Pullback = Callable[..., Sequence[Value]]


def leading_axes(x: Value) -> range:
    return range(len(x.shape) - 1)


def reduce_rows(x: Value, op: str) -> Value:
    return x.reduce(op, [len(x.shape) - 1])


def row_means(x: Value) -> Value:
    return reduce_rows(x, "sum") / float(x.width)


def along_rows(each: Value, x: Value) -> Value:
    """Repeats a number for each row of `x` along that row."""
    return each.broadcast(x.shape, leading_axes(x))


def sigmoid(x: Value) -> Value:
    return 1.0 / ((-x).apply("exp") + 1.0)


def quarter_turn(x: Value) -> Value:
    first, second = x.split(2)
    return concat(-second, first)


@dataclass(frozen=True)
class Step:
    scope: str
    results: Sequence[Value]
    operands: Sequence[Value]
    pullback: Pullback


class Tape:
    """Writes layers, and remembers them for the backward pass."""

    def __init__(self, function: Function):
        self.function = function
        self.steps: list[Step] = []

    def gradients(self, y: Value, dy: Value, inputs: Sequence[Value]) -> list[Value]:
        found = {y: dy}
        for step in reversed(self.steps):
            self.function.scope = f"d.{step.scope}"
            parts = step.pullback(*(found[result] for result in step.results))
            for operand, part in zip(step.operands, parts, strict=True):
                found[operand] = found[operand] + part if operand in found else part
        return [found[x] for x in inputs]

    def record(self, y: Value, operands: Sequence[Value], pullback: Pullback) -> Value:
        self.steps.append(Step(self.function.scope, [y], operands, pullback))
        return y

    def add(self, a: Value, b: Value) -> Value:
        return self.record(a + b, [a, b], lambda dy: [dy, dy])

    def mul(self, a: Value, b: Value) -> Value:
        return self.record(a * b, [a, b], lambda dy: [dy * b, dy * a])

    def scale(self, x: Value, factor: float) -> Value:
        return self.record(x * factor, [x], lambda dy: [dy * factor])

    def reshape(self, x: Value, *shape: Extent) -> Value:
        return self.record(x.reshape(*shape), [x], lambda dy: [dy.reshape(*x.shape)])

    def swap_axes(self, x: Value, first: int, second: int) -> Value:
        y = x.swap_axes(first, second)
        return self.record(y, [x], lambda dy: [dy.swap_axes(first, second)])

    def split(self, x: Value, count: int) -> list[Value]:
        parts = x.split(count)
        self.steps.append(Step(self.function.scope, parts, [x], lambda *dy: [concat(*dy)]))
        return parts

    def repeat_heads(self, x: Value, times: int) -> Value:
        batch, heads, *rest = x.shape
        shape = (batch, heads, times, *rest)
        y = x.broadcast(shape, [0, 1, 3, 4]).reshape(batch, product([heads, times]), *rest)
        return self.record(y, [x], lambda dy: [dy.reshape(*shape).reduce("sum", [2])])

    def matmul(self, a: Value, b: Value) -> Value:
        return self.record(
            a @ b, [a, b], lambda dy: [dy @ b.swap_axes(-1, -2), a.swap_axes(-1, -2) @ dy]
        )

    def linear(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        y = self.matmul(self.reshape(x, product(x.shape[:-1]), x.width), weight)
        if bias:
            y = self.record(y + bias, [y, bias], lambda dy: [dy, dy.reduce("sum", [0])])
        return self.reshape(y, *x.shape[:-1], y.width)

    def layer_norm(self, x: Value, gain: Value, bias: Value) -> Value:
        wide = x.widen()
        centered = wide - along_rows(row_means(wide), x)
        scale = along_rows((row_means(centered * centered) + 1e-5).apply("rsqrt"), x)
        unit = centered * scale

        def pullback(dy: Value) -> list[Value]:
            dy = dy.widen()
            du = dy * gain.widen()
            dx = du - along_rows(row_means(du), x) - unit * along_rows(row_means(du * unit), x)
            sums = [part.reduce("sum", leading_axes(x)) for part in (dy * unit, dy)]
            return [gradient.cast(x.dtype) for gradient in (dx * scale, *sums)]

        y = (unit * gain.widen() + bias.widen()).cast(x.dtype)
        return self.record(y, [x, gain, bias], pullback)

    def rms_norm(self, x: Value, gain: Value) -> Value:
        wide = x.widen()
        scale = along_rows((row_means(wide * wide) + 1e-5).apply("rsqrt"), x)
        unit = wide * scale

        def pullback(dy: Value) -> list[Value]:
            dy = dy.widen()
            du = dy * gain.widen()
            dx = (du - unit * along_rows(row_means(du * unit), x)) * scale
            return [dx.cast(x.dtype), (dy * unit).reduce("sum", leading_axes(x)).cast(x.dtype)]

        return self.record((unit * gain.widen()).cast(x.dtype), [x, gain], pullback)

    def causal_mask(self, scores: Value) -> Value:
        square = scores.shape[-2:]
        query, key = (self.function.emit("iota", "i64", square, axis=axis) for axis in (0, 1))
        is_ahead = scores.expand(self.function.emit("lt", "bool", square, query, key))
        y = scores.apply("select", is_ahead, -math.inf, scores)
        return self.record(y, [scores], lambda dy: [dy.apply("select", is_ahead, 0.0, dy)])

    def softmax(self, x: Value) -> Value:
        wide = x.widen()
        weights = (wide - along_rows(reduce_rows(wide, "max"), x)).apply("exp")
        y = (weights / along_rows(reduce_rows(weights, "sum"), x)).cast(x.dtype)

        def pullback(dy: Value) -> list[Value]:
            shares = y.widen()
            weighted = dy.widen() * shares
            return [(weighted - shares * along_rows(reduce_rows(weighted, "sum"), x)).cast(x.dtype)]

        return self.record(y, [x], pullback)

    def gelu(self, x: Value) -> Value:
        """The form with tanh."""
        slope, bend = math.sqrt(2 / math.pi), 0.044715
        wide = x.widen()
        square = wide * wide
        tanh = ((wide + square * wide * bend) * slope).apply("tanh")
        half, gate = wide * 0.5, tanh + 1.0

        def pullback(dy: Value) -> list[Value]:
            inner = (square * (3 * bend) + 1.0) * slope
            return [(dy.widen() * (gate * 0.5 + half * (1.0 - tanh * tanh) * inner)).cast(x.dtype)]

        return self.record((half * gate).cast(x.dtype), [x], pullback)

    def silu(self, x: Value) -> Value:
        wide = x.widen()
        gate = sigmoid(wide)
        return self.record(
            (wide * gate).cast(x.dtype),
            [x],
            lambda dy: [(dy.widen() * gate * (wide * (1.0 - gate) + 1.0)).cast(x.dtype)],
        )

    def rotary(self, x: Value, cos: Value, sin: Value) -> Value:
        y = x * cos + quarter_turn(x) * sin
        return self.record(y, [x], lambda dy: [dy * cos - quarter_turn(dy * sin)])
