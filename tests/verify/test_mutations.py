"""Seeded mutations of kernels that are proved. None that `check` fails may be proved."""

import ast
import copy
import inspect
import random
from collections import Counter

import pytest
from shell import ROOT
from verify import eager_all_sizes, triton_ordinary
from verify.verifying import SMALL, proof_of, reasons

import ropespec
from ropespec.conformance.targets import load_members

pytestmark = pytest.mark.slow

EACH = 6
OTHER = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult},
    **{ast.FloorDiv: ast.Mod, ast.Mod: ast.FloorDiv, ast.BitAnd: ast.BitOr, ast.USub: ast.UAdd},
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq},
}


def example(name):
    """In float32 alone."""
    return (ROOT / "examples" / name).read_text().replace('"fp32"', '"fp32", dtypes=["float32"]')


# Each has its source, the functions to mutate, and the expression that declares it.
KERNELS = {
    **{
        name: (inspect.getsource(triton_ordinary), (name, jitted), f"{name}()")
        for name, jitted in [
            ("hinted", "_hinted"),
            ("q_or_k", "_q_or_k"),
            ("by_longest", "_packed"),
            ("own_angles", "_own_angles"),
        ]
    },
    **{
        f"eager {name}": (
            inspect.getsource(eager_all_sizes),
            (name,),
            f"FAMILIES[{name!r}][0](False)",
        )
        for name in ("floor_division", "in_complex", "rolled_and_flipped", "own_angles")
    },
    "fused eager": (example("fused_eager.py"), ("norm_and_rotate", "store", "fused"), "fused"),
    "fused triton": (
        example("fused_triton.py"),
        ("load_heads", "norm_and_rotate", "store_codes", "fused_kernel"),
        "fused",
    ),
}


def sites(node):
    """The nodes that can be changed, outside the switches that plant faults."""
    if isinstance(node, ast.If) and "fault" in ast.unparse(node.test).lower():
        return
    operator = node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)
    if type(operator) in OTHER or (isinstance(node, ast.Constant) and type(node.value) is int):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from sites(child)


def sites_in(tree, names):
    return [
        site for each in tree.body if getattr(each, "name", "") in names for site in sites(each)
    ]


def mutate(node, chance):
    if isinstance(node, ast.Constant):
        node.value += chance.choice([-1, 1])
    elif isinstance(node, ast.Compare):
        node.ops[0] = OTHER[type(node.ops[0])]()
    else:
        node.op = OTHER[type(node.op)]()


@pytest.mark.parametrize("name", KERNELS)
def test_no_mutant_that_fails_is_proved(name, tmp_path):
    source, functions, declaration = KERNELS[name]
    tree, chance, verdicts = ast.parse(source), random.Random(name), Counter()
    for number in chance.sample(range(len(sites_in(tree, functions))), EACH):
        mutant = copy.deepcopy(tree)
        mutate(site := sites_in(mutant, functions)[number], chance)
        path = tmp_path / f"mutant_{name.replace(' ', '_')}_{number}.py"
        path.write_text(f"{ast.unparse(mutant)}\nkernel = {declaration}\n")
        (kernel,) = load_members(f"{path}:kernel")[1].values()
        proof, change = proof_of(kernel, SMALL), f"line {site.lineno}: {ast.unparse(site)}"
        verdicts[proof.verdict] += 1
        # The prover's own real call is a last guard, which must not be what saves it.
        assert "a real call is not" not in reasons(proof), change
        if proof.verdict == "proved":
            assert not ropespec.check(kernel, model=SMALL).failures, change
    print(name, dict(verdicts))
    assert verdicts["refuted"]
