"""Finds the rotary code in the installed transformers, and tells which of it is the same code."""

import ast
import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

FUNCTION = "apply_rotary_pos_emb"
_MODULE = re.compile(r"\w*Rotary\w*Embedding")


@dataclass(frozen=True)
class Source:
    model: str  # the folder
    module: str
    name: str
    code: str  # with the helpers that it calls, and without names, annotations or docstrings

    def load(self) -> Any:
        return getattr(importlib.import_module(self.module), self.name)


def sources(models: list[str]) -> Iterator[Source]:
    """Of these model folders, or of all."""
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
        model = path.parent.name
        if (models and model not in models) or "otary" not in (text := path.read_text("utf-8")):
            continue
        nodes = {n.name: n for n in ast.parse(text).body if hasattr(n, "name")}
        for name, node in nodes.items():
            if name == FUNCTION or _MODULE.fullmatch(name):
                module = f"transformers.models.{model}.{path.stem}"
                yield Source(model, module, name, _code(node, nodes))


def _code(node: Any, nodes: dict[str, Any]) -> str:
    for part in ast.walk(node):
        if isinstance(part, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(part):
            part.body = part.body[1:] or [ast.Pass()]
        elif isinstance(part, ast.arg):
            part.annotation = None
        if isinstance(part, ast.FunctionDef):
            part.returns = None
    used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - {node.name}
    helpers = [_code(nodes[name], nodes) for name in sorted(used & nodes.keys())]
    return "\n".join([ast.unparse(node).replace(node.name, "_"), *helpers])
