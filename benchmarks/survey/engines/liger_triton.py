"""Liger's package imports without a GPU, and its functions have presets."""

import sys
from importlib import import_module

from survey.releases import LIGER

sys.path.insert(0, str(LIGER.unpacked()))
ops = import_module("liger_kernel.ops")
