"""The C export, and the example that uses it."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from golden.files import cases, edited, generate, ropespec, tensors

EXAMPLE = Path(__file__).parents[2] / "examples" / "c"


def built_and_run(folder, *flags, arguments=()):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    program = folder / "program"
    subprocess.run(["cc", *strict, f"-I{folder}", *flags, "-lm", "-o", program], check=True)
    return subprocess.run([program, *arguments], capture_output=True, check=False)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    assert ropespec("vectors", "export", "core", folder / "vectors.h", "-k", "rotate").status == 0
    return folder


@pytest.mark.parametrize("fault", ["NONE", "SIGN", "HEAD_WIDTH", "16_BIT_POSITION"])
def test_the_example_passes_until_a_fault_is_compiled_in(exported, tmp_path, fault):
    sources = EXAMPLE / "rope.c", EXAMPLE / "runner.c"
    run = built_and_run(exported, f"-DFAULT_{fault}", *sources, arguments=[tmp_path])
    judged = ropespec("vectors", "judge", "core", tmp_path, "-k", "rotate")
    assert run.returncode == judged.status == (0 if fault == "NONE" else 1)
    # The rule in C and the judge agree, case for case.
    tally = run.stdout.decode().splitlines()[-1].split(", ")
    assert judged.out.splitlines()[0].endswith(", ".join(t for t in tally if t[0] != "0"))


DUMP = r"""
#include <stdio.h>
#include "vectors.h"
int main(void) {
    for (size_t n = 0; n < ROPESPEC_CASE_COUNT; n++) {
        const ropespec_case *c = &ropespec_cases[n];
        const ropespec_output *y = &c->outputs[0];
        if (strcmp(c->variant, "\"?\?/\\\n\xc3\xa9")) return 1;
        if (ropespec_violations(y, y->rounded->data)) return 2;
        static double poisoned[4096];
        memset(poisoned, 0xff, sizeof poisoned);
        size_t everything = y->expected->count + y->norm_budget->count;
        if (ropespec_violations(y, poisoned) != everything) return 3;
        for (size_t t = 0; strcmp(c->tensors[t].name, "head_dim"); t++)
            for (size_t i = 0; i < c->tensors[t].count; i++) {
                double value = ropespec_at(&c->tensors[t], i);
                fwrite(&value, 8, 1, stdout);
            }
    }
    return 0;
}
"""


@pytest.mark.parametrize("select", ["d8/edges/bhsd-half", "d64-r16/tiny/bhsd-half/float16"])
def test_the_header_holds_every_number_exactly_and_refuses_nan(tmp_path, select):
    folder = generate(tmp_path / "set", "-k", f"rotate/default/{select}")
    with edited(folder) as document:
        for case in document["cases"]:
            case["variant"] = '"??/\\\né'
    assert ropespec("vectors", "export", folder, tmp_path / "vectors.h").status == 0
    (tmp_path / "dump.c").write_text(DUMP)
    run = built_and_run(tmp_path, "-O2", "-ffinite-math-only", tmp_path / "dump.c")
    stored = [t for case in cases(folder) for _, t in sorted(tensors(case, folder).items())]
    assert run.returncode == 0
    wanted = np.concatenate([tensor.astype(np.float64).ravel() for tensor in stored])
    assert np.array_equal(np.frombuffer(run.stdout), wanted)
