"""Checks rotary modules, as declared classes in the table scope."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import torch

from ropespec import Rope
from ropespec.conformance.detect import Identity, identify
from ropespec.conformance.kernel import declare
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import Plan, plan_for
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.axes import axes_name
from ropespec.spec.validation import InputError
from survey import configs
from survey.rows import Result, Row
from survey.sources import Source

PROBES = ("prefill", "edges", "cast", "autocast", "empty", "growing", "shrinking", "length-")


def is_text(module: Any) -> bool:
    """Those of vision and speech encoders take a grid, or no positions at all."""
    takes_positions = "position_ids" in inspect.signature(module.forward).parameters
    of_text = "Vision" not in module.__name__ or "Text" in module.__name__
    return takes_positions and of_text and not hasattr(module, "compute_axial_rope_parameters")


@dataclass(frozen=True)
class Setup:
    """A module, and how it is built and read."""

    module: Any
    config: Any
    layer_type: str | None = None
    form: str = "tiled"
    sine_first: bool = False

    def build(self) -> Any:
        flags = inspect.signature(self.module).parameters.keys() - {"config"}
        return self.module(self.config, **dict.fromkeys(flags, True))

    @property
    def _block(self) -> str:
        """The key of the layer's block in `rope_parameters`, which is usually the layer's type."""
        name = self.layer_type or self.config.layer_types[0]
        if self.config.model_type == "deepseek_v4":
            return "main" if name == "sliding_attention" else "compress"
        return name

    def table(self, rotary: Any, hidden_states: torch.Tensor, positions: torch.Tensor) -> Any:
        nested = "layer_type" in inspect.signature(self.module.forward).parameters
        table = rotary(hidden_states, positions, *([self._block] if nested else []))
        table = (table.real, table.imag) if isinstance(table, torch.Tensor) else table
        return table[::-1] if self.sine_first else table

    def adapter(setup, afresh: bool = False) -> type:
        """The one adapter that serves every module. `afresh` denies it any state."""

        class Adapted(torch.nn.Module):
            def __init__(self, config: Any = None) -> None:
                super().__init__()
                self.rotary = setup.build()
                self.register_buffer("hidden_states", torch.zeros(1))  # is cast with the model

            def forward(self, positions: torch.Tensor) -> Any:
                rotary = setup.build() if afresh else self.rotary
                return setup.table(rotary, self.hidden_states, positions)

        return Adapted

    def _plan(self, rope: Rope, afresh: bool) -> Plan:
        whole = replace(rope, head_dim=rope.rotary_dim)  # a table knows of no other channels
        axes = axes_name(rope.axes) if rope.axes else None
        kernel = declare(self.adapter(afresh), table=self.form, axes=axes, model=whole.to_config())
        return plan_for(kernel, RunOptions())

    def check(self, rope: Rope, probes: tuple[str, ...] = PROBES) -> Iterator[Result]:
        plan, control = self._plan(rope, afresh=False), self._plan(rope, afresh=True)
        for case in plan.cases:
            if case.probe.name.startswith(probes):
                finding = plan.run(case)
                afresh = finding.failed and control.run(case).status == "pass"
                yield Result(case, finding, control.run, afresh)

    def with_its_form(self, rope: Rope) -> "Setup":
        """No config states the table's form. If none passes, the usual one shows the failure."""
        for sine_first, form in product((False, True), ("tiled", "repeated", "compact")):
            setup = replace(self, form=form, sine_first=sine_first)
            if not any(result.finding.failed for result in setup.check(rope, ("prefill",))):
                return setup
        return self


@dataclass
class ModuleSurvey:
    ropes: dict[str, list[Rope]] = field(default_factory=dict)  # by model folder
    _scaled: dict[tuple[str, str, bool], list[Result]] = field(default_factory=dict)

    def row(self, source: Source) -> Row:
        module, errors, unread = source.load(), [], []
        for config in configs.candidates(module):
            setup = Setup(module, config)
            try:
                setup.build()
            except Exception as error:
                errors.append(error)
                continue
            try:
                ropes = configs.ropes_of(config)
            except InputError:
                unread.append(setup)
                continue
            return self._by_config(source, setup, ropes)
        if unread:
            return _by_detection(source, unread[0])
        return Row(source, remark=f"its default config does not build it: {_brief(errors[0])}")

    def _by_config(self, source: Source, setup: Setup, ropes: dict[str | None, Rope]) -> Row:
        self.ropes.setdefault(source.model, []).extend(ropes.values())
        layer_type, first = next(iter(ropes.items()))
        setup = replace(setup, layer_type=layer_type).with_its_form(first)
        results: list[Result] = []
        for rope, layer_type in {rope: name for name, rope in ropes.items()}.items():
            results += replace(setup, layer_type=layer_type).check(rope)
        if not results[0].finding.failed:  # else every scaling would fail for that reason
            for scaling, config in configs.scaled(setup.config, first.rotary_dim // 2):
                results += self._under(scaling, source, replace(setup, config=config))
        words = [
            setup.form,
            setup.sine_first and "sine first",
            first.axes and axes_name(first.axes),
        ]
        return Row(source, "config", ", ".join(filter(None, words)), tuple(results))

    def _under(self, scaling: str, source: Source, setup: Setup) -> list[Result]:
        """Every module is built under every scaling, but the same code is run only once."""
        try:
            rope = configs.ropes_of(setup.config)[setup.layer_type]
            setup.build()
            builds = True
        except ValueError:  # the model's type refuses the scaling, and says so
            return []
        except Exception:  # the cases will report it
            builds = False
        key = source.code, scaling, builds
        if key not in self._scaled:
            self._scaled[key] = [replace(result, rescaled=True) for result in setup.check(rope)]
        return self._scaled[key]


def _by_detection(source: Source, setup: Setup) -> Row:
    """For a model type whose config ropespec refuses: one layer type, and one axis of positions."""
    rotary = setup.build()
    layer_types = getattr(rotary, "rope_type", None)
    setup = replace(setup, layer_type=min(layer_types) if isinstance(layer_types, dict) else None)
    try:
        width = setup.table(rotary, torch.zeros(1), torch.arange(2)[None])[0].shape[-1]
    except Exception as error:
        return Row(source, remark=f"with its default config it raises {_brief(error)}")
    for head_dim in (width, 2 * width):
        found = identify(setup.adapter()(), source.name, head_dim, "bhsd")
        if isinstance(found, Identity):
            setup = replace(setup, form=found.options["table"])
            results = setup.check(Rope.from_config(found.options["model"]))
            return Row(source, "detected", setup.form, tuple(results))
    return Row(source, remark=found.reason)


def _brief(error: Exception) -> str:
    return describe(error).rpartition(" (")[0]
