"""Seeded programs of nested calls, branches and loops, which run in NumPy or build a TensorFlow graph.

A block maps two values to two, and a value holds one array for each device.
"""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tf_harness import DEVICES, allreduce, tf, v1

PREDICATES = 2
Value = list[Any]


@dataclass
class Statement:
    kind: str
    inputs: tuple[int, int]  # among the block's values so far
    number: int  # the instance key, or which predicate, or how many iterations
    blocks: list["Block"] = field(default_factory=list)


@dataclass(eq=False)
class Block:
    statements: list[Statement]
    results: tuple[list[int], list[int]]  # the values that each is the sum of


def generate(rng: random.Random, kinds: list[str], depth: int = 2, keys: Iterator[int] | None = None) -> Block:
    top, keys = keys is None, keys or itertools.count(1)
    statements, values, unused = [], 2, set()
    for _ in range(rng.randint(3, 5) if top else rng.randint(0, 3)):
        kind = rng.choice(["reduce", "reduce", "mix"] + [k for k in kinds if depth or k == "pair"])
        inputs = rng.randrange(values), rng.randrange(values)
        statement = Statement(kind, inputs, next(keys))
        called = [s.blocks for s in statements if s.kind == "call"]
        if kind == "call" and called and rng.random() < 0.5:
            statement.blocks = rng.choice(called)
        elif kind in kinds and kind != "pair":
            statement.number = rng.randrange(4 if kind == "loop" else PREDICATES)
            count = {"cond": 2, "case": 3}.get(kind, 1)
            statement.blocks = [generate(rng, kinds, depth - 1, keys) for _ in range(count)]
        made = 2 if statement.blocks or kind == "pair" else 1
        unused = unused - set(inputs[: 1 if kind == "reduce" else 2]) | set(range(values, values + made))
        statements.append(statement)
        values += made
    if top:  # one that is sure to run
        statements.append(Statement("reduce", (rng.randrange(values), 0), next(keys)))
        unused, values = unused | {values}, values + 1
    results = [rng.randrange(values)], [rng.randrange(values)]
    for value in sorted(unused):
        rng.choice(results).append(value)
    return Block(statements, results)


class NumPy:
    """Evaluates a block. Integers wrap around, so that values are exact in any order of summing."""

    def __init__(self, predicates: list[Any]) -> None:
        self.predicates = predicates

    def block(self, block: Block, a: Value, b: Value) -> list[Value]:
        values = [a, b]
        for s in block.statements:
            values += getattr(self, s.kind)(s, *(values[i] for i in s.inputs))
        return [self.each(lambda _, *xs: sum(xs[1:], xs[0]), *(values[i] for i in r)) for r in block.results]

    def each(self, compute: Any, *values: Value) -> Value:
        return [compute(d, *(value[d] for value in values)) for d in range(DEVICES)]

    def mix(self, s: Statement, a: Value, b: Value) -> list[Value]:
        return [self.each(lambda d, x, y: x * 3 + y + d, a, b)]

    def reduce(self, s: Statement, a: Value, _: Value) -> list[Value]:
        return [[sum(x + s.number for x in a)] * DEVICES]

    def pair(self, s: Statement, a: Value, b: Value) -> list[Value]:
        # Grappler can break a graph whose IdentityN reads from a Switch, rewritten or not. This makes that rare.
        return [self.each(lambda _, x: x + s.number, value) for value in (a, b)]

    def call(self, s: Statement, a: Value, b: Value) -> list[Value]:
        return self.block(s.blocks[0], a, b)

    def cond(self, s: Statement, a: Value, b: Value) -> list[Value]:
        return self.block(s.blocks[0 if self.predicates[s.number] else 1], a, b)

    def case(self, s: Statement, a: Value, b: Value) -> list[Value]:
        return self.block(s.blocks[self.predicates[s.number] + s.number], a, b)

    def loop(self, s: Statement, a: Value, b: Value) -> list[Value]:
        for _ in range(s.number):
            a, b = self.block(s.blocks[0], a, b)
        return [a, b]


class TensorFlow(NumPy):
    """Adds a block to the default graph."""

    def __init__(self, predicates: list[Any]) -> None:
        super().__init__(predicates)
        self.functions: dict[Block, Any] = {}

    def each(self, compute: Any, *values: Value) -> Value:
        results = []
        for d in range(DEVICES):
            with tf.device(f"/device:CPU:{d}"):
                results.append(compute(d, *(value[d] for value in values)))
        return results

    def reduce(self, s: Statement, a: Value, _: Value) -> list[Value]:
        return [self.each(lambda d, x: allreduce(x + s.number, s.number, f"sum{s.number}_on{d}"), a)]

    def pair(self, s: Statement, a: Value, b: Value) -> list[Value]:
        pairs = self.each(lambda _, x, y: tf.identity_n([x, y]), *super().pair(s, a, b))
        return [list(value) for value in zip(*pairs, strict=True)]

    def call(self, s: Statement, a: Value, b: Value) -> list[Value]:
        block = s.blocks[0]
        if block not in self.functions:
            self.functions[block] = tf.function(lambda a, b: self.block(block, a, b), autograph=False)
        return self.functions[block](a, b)

    def cond(self, s: Statement, a: Value, b: Value) -> list[Value]:
        return tf.cond(self.predicates[s.number], *(lambda block=block: self.block(block, a, b) for block in s.blocks))

    def case(self, s: Statement, a: Value, b: Value) -> list[Value]:
        index = tf.cast(self.predicates[s.number], tf.int32) + s.number
        return tf.switch_case(index, [lambda block=block: self.block(block, a, b) for block in s.blocks])

    def loop(self, s: Statement, a: Value, b: Value) -> list[Value]:
        def body(i: tf.Tensor, a: Value, b: Value) -> list[Any]:
            return [i + 1, *self.block(s.blocks[0], a, b)]

        parallel = 1 if s.inputs[0] == s.inputs[1] == 1 else 10
        return tf.while_loop(lambda i, *_: i < s.number, body, [0, a, b], parallel_iterations=parallel)[1:]


INPUTS = [[np.array([1 + d, 5 * k - d], np.int32) for d in range(DEVICES)] for k in range(2)]


def expected(block: Block, predicates: list[bool]) -> np.ndarray:
    return np.concatenate([x for value in NumPy(predicates).block(block, *INPUTS) for x in value])


def add_to_graph(block: Block) -> None:
    """Adds the predicates p0, p1... and the target `out`."""
    program = TensorFlow([v1.placeholder(tf.bool, [], name=f"p{i}") for i in range(PREDICATES)])
    inputs = [program.each(lambda _, x: v1.placeholder_with_default(x, [2]), value) for value in INPUTS]
    tf.concat([x for value in program.block(block, *inputs) for x in value], 0, name="out")
