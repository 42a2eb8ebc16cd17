"""ggml's rope.cu, through the adapter with which the tests also plant faults in it."""

import os
import runpy
from pathlib import Path

from survey.releases import CUBLAS, GGML

os.environ.update(ENGINE=str(GGML.unpacked()), NEEDS=str(CUBLAS.unpacked()))
os.chdir(Path(__file__).parents[3] / "tests/cuda/engines")
rope = runpy.run_path("ggml_adapter.py")["rope"]
