"""Whatever a manifest holds, each command gives a verdict or one line, and misreads nothing."""

import copy
import json
import shutil
from contextlib import suppress

import pytest
from golden.files import CORE, manifest, ropespec
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from ropespec.checking import check
from ropespec.conformance.kernel import declare
from ropespec.spec.validation import InputError

WORDS = ["rotate", "table", "attention", "thd", "sbhd", "interleaved", "float16", "yarn", "tiled"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2, 2.0, 7, -1, 2**31, 10**30, 0.5, "k", "cos", *WORDS])
    | st.floats()
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


def places(node, path=()):
    """Every path into a document, but one clause for all."""
    if isinstance(node, dict | list):
        keys = list(node if isinstance(node, dict) else range(len(node)))
        for key in keys[:1] if path[-1:] == ("clauses",) else keys:
            yield (*path, key)
            yield from places(node[key], (*path, key))


@pytest.fixture(scope="module", params=["rotate", "apply", "table", "attention"])
def one_case(request, tmp_path_factory):
    folder, document = tmp_path_factory.mktemp("set"), manifest(CORE)
    fitting = (
        c for c in document["cases"] if (c["scope"], c["dtype"]) == (request.param, "float32")
    )
    case = min(fitting, key=lambda case: (CORE / case["file"]).stat().st_size)
    shutil.copy(CORE / case["file"], folder)
    tensors = load_file(folder / case["file"])
    wrong = {n: tensors["rounded" if n == "y" else f"{n}.rounded"] + 1 for n in case["outputs"]}
    (folder / "wrong").mkdir()
    save_file(wrong, folder / "wrong" / case["file"])
    return folder, document | {"cases": [case]}


@settings(max_examples=40)
@given(data=st.data())
def test_any_manifest_gives_a_verdict_or_one_line(one_case, data):
    folder, document = one_case[0], copy.deepcopy(one_case[1])
    *parents, last = data.draw(st.sampled_from(list(places(document))))
    node = document
    for key in parents:
        node = node[key]
    if data.draw(st.integers(0, 5)):
        node[last] = data.draw(VALUES)
    else:
        del node[last]
    (folder / "manifest.json").write_text(json.dumps(document))

    for words in (["verify"], ["judge", folder / "wrong"], ["export", folder / "vectors.h"]):
        run = ropespec("vectors", words[0], folder, *words[1:])
        assert run.status in ((1, 2) if words[0] == "judge" else (0, 1, 2))
        assert len(run.err.splitlines()) == (run.status == 2)
    with suppress(InputError):
        assert not check(declare(lambda x, positions, config: x + 1), vectors=folder)
