"""The meaning that the prover gives to Triton's IR, against the interpreter, on random kernels.

The interpreter runs a kernel's Python source and never sees its IR.
"""

import importlib.util
import random
from collections import Counter
from fractions import Fraction
from math import prod

import pytest
import torch

from ropespec.conformance.backends.triton.launch import launch
from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.formulas import equal, every, inside, negation
from ropespec.proofs.kernels.polynomial import ZERO, poly, unknown
from ropespec.proofs.kernels.symbolic.integers import Integers
from ropespec.proofs.kernels.symbolic.memory import Buffer, tagged
from ropespec.proofs.kernels.symbolic.reals import Real, Route
from ropespec.proofs.kernels.symbolic.writers import overwritten
from ropespec.proofs.kernels.triton.compiling import Compiler
from ropespec.proofs.kernels.triton.program import Launch, Pointer

# Each program has two turns of a block of 4 by 2.
PER_PROGRAM, INPUTS, MOST_PROGRAMS, SAMPLES = 16, 16, 9, 6
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def kernel(x, out, n):
    program = tl.program_id(0)
    if {leaves_early}:
        return
    zero = tl.zeros((4, 2), tl.int32)
    row, column = tl.arange(0, 4)[:, None] + zero, tl.arange(0, 2)[None, :] + zero
    at, carried = out + program * 16 + row * 2 + column, zero + {first}
    for counter in range({start}, {start} + 2 * {step}, {step}):
        if {branch}:
            chosen = {then}
            tl.debug_barrier()
        else:
            chosen = {otherwise}
        tl.store(at, {real} + ({integer}).to(tl.float64), mask={mask})
        at += 8
        carried += 3
"""
LEAVES = ["row", "column", "(zero + program)", "(zero + n)", "(zero + counter)", "carried"]
INTEGERS = [
    *("({a} + {b})", "({a} - {b})", "({a} * {small})", "({a} * n)", "({small} - {a})"),
    *("({a} // {positive})", "({a} % {positive})", "({a} // n)", "({a} % n)"),
    *("(({a} - 20) // {positive})", "(({a} - 20) % n)", "tl.cdiv({a}, {positive})"),
    *("tl.minimum({a}, {b})", "tl.maximum({a}, {b})", "tl.where({condition}, {a}, {b})"),
    *("({a} & {run})", "({a} | {run})", "({a} ^ {run})", "(({a} - 9) >> 2)", "({a} << 3)"),
    *("({condition}).to(tl.int32)", "({a}.to(tl.int64) * {small}).to(tl.int32)"),
    *("({a} * 50).to(tl.int8).to(tl.int32)", "({a} * 1000000007 // 1000000007)"),
    *("({a}.to(tl.uint32) // 3).to(tl.int32)", "({a}.to(tl.uint32) >> 1).to(tl.int32)"),
    *("tl.reshape(tl.trans({a}), (4, 2))", "tl.join(tl.split({a})[1], tl.split({b})[0])"),
    "tl.reshape(tl.permute(tl.reshape({a}, (2, 2, 2)), (1, 2, 0)), (4, 2))",
]
REALS = [
    *("({u} + {v})", "({u} - {v})", "({u} * {v})", "(-{u})", "({u} / 4)", "({u} * -1.5)"),
    *("tl.fma({u}, {v}, {u})", "tl.where({condition}, {u}, {v})"),
]
RELATIONS = ["<", "<=", ">", ">=", "==", "!="]


class Writer(random.Random):
    def integer(self, depth, leaves=LEAVES):
        if not depth:
            return self.choice(leaves)
        return self.choice(INTEGERS).format(
            a=self.integer(depth - 1, leaves),
            b=self.integer(depth - 1, leaves),
            condition=self.condition(depth - 1),
            small=self.choice([-7, -2, 3, 5]),
            positive=self.randint(2, 7),
            run=self.choice([1, 3, 4, 6, 12]),
        )

    def condition(self, depth):
        one, other = (
            f"({self.integer(depth)} {self.choice(RELATIONS)} {self.integer(0)})" for _ in range(2)
        )
        return self.choice([one, f"~{one}", *(f"({one} {join} {other})" for join in "&|^")])

    def real(self, depth):
        if not depth:
            place = f"x + ({self.integer(1)} & {INPUTS - 1})"
            return f"tl.load({place}, mask={self.condition(0)}, other={self.randint(-3, 3)}.0)"
        u, v = self.real(depth - 1), self.real(depth - 1)
        return self.choice(REALS).format(u=u, v=v, condition=self.condition(0))

    def source(self):
        return KERNEL.format(
            leaves_early=f"program == n - {self.randint(1, 6)}",
            first=self.randint(-5, 5),
            start=self.choice(["program", "(-3)", "n"]),
            step=self.randint(1, 3),
            branch=f"program % 3 {self.choice(RELATIONS)} counter % 2",
            then=self.integer(1),
            otherwise=self.integer(1),
            real=self.real(1),
            integer=self.integer(2, [*LEAVES, "chosen", "chosen"]),
            mask=f"{self.condition(1)} | (row != {self.randrange(4)})",
        )


def imported(path, source):
    path.write_text(source)
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.kernel


class Translation:
    """For every number of programs and every element at once, as in a proof."""

    def __init__(self, kernel):
        n, self.index = unknown("S"), unknown("element")
        self.integers = Integers({"S": n}, [inside(n, 2, MOST_PROGRAMS + 1)], packed=False)
        x, out = (
            Buffer(name, (size,), ((ZERO, size),), whole=False)
            for name, size in (("x", poly(INPUTS)), ("out", n * PER_PROGRAM))
        )
        before = {
            buffer: lambda digits, given, name=buffer.name: Real("element", name, digits)
            for buffer in (x, out)
        }
        function = Compiler()(kernel, {"x": "*fp64", "out": "*fp64", "n": "i32"}, {})
        arguments, grid = (Pointer(x, ZERO), Pointer(out, ZERO), n), (n, poly(1), poly(1))
        accesses = Launch(self.integers, function, arguments, grid, before, "").accesses()
        stores = [access for access in accesses if access.stores]
        self.given = (inside(self.index, 0, n * PER_PROGRAM),)
        self.tree = overwritten(self.integers, before[out], stores)((self.index,), self.given)
        self.touches = [store.touch(tagged("")) for store in stores]
        for touch in self.touches:
            touch.value()  # which completes its checks

    def value(self, n, element, memory):
        pinned = [*self.given, equal(unknown("S"), n), equal(self.index, element)]
        model = self.integers.example(pinned, self.tree.names())
        terms = Route(model).follow(self.tree).terms
        return sum(by * prod(memory[name] for name in names) for names, by in terms.items())

    def may_wrap(self, n, element):
        lane = {"S": n, "program0": element // 16, "lane0": element % 8 // 2, "lane1": element % 2}
        pinned = every(equal(unknown(name), value) for name, value in lane.items())
        return any(
            self.integers.example([pinned, *check.given, negation(check.fits)]) is not None
            for touch in self.touches
            for check in touch.checks
        )


def compare(seed, folder, counts):
    writer = Writer(seed)
    source = writer.source()
    kernel = imported(folder / f"random_{seed}.py", source)
    translation = Translation(kernel)
    n = writer.randint(2, MOST_PROGRAMS)
    tensors = {
        name: torch.tensor([writer.randint(-99, 99) for _ in range(size)], dtype=torch.float64)
        for name, size in (("x", INPUTS), ("out", n * PER_PROGRAM))
    }
    memory = {
        f"{name}[{at}]": Fraction(value)
        for name, tensor in tensors.items()
        for at, value in enumerate(tensor.tolist())
    }
    if launch(kernel, (n,), {**tensors, "n": n}):  # it stops at an access that a wrap reaches
        counts["stopped"] += 1
        return
    for element in writer.sample(range(n * PER_PROGRAM), SAMPLES):
        if translation.value(n, element, memory) == tensors["out"][element].item():
            counts["equal"] += 1
        else:
            assert translation.may_wrap(n, element), f"n = {n}, element {element} of{source}"
            counts["wrapped"] += 1


@pytest.mark.parametrize("seeds", [range(16), pytest.param(range(16, 200), marks=pytest.mark.slow)])
def test_an_element_differs_only_where_an_overflow_is_reported(seeds, tmp_path):
    counts = Counter()
    for seed in seeds:
        try:
            compare(seed, tmp_path, counts)
        except NotUnderstood:
            counts["refused"] += 1
    assert counts["equal"] > 0.7 * SAMPLES * len(seeds), counts
    assert counts["wrapped"], counts
