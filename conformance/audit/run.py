"""Puts a model through each series, and gathers the report."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from ropespec.conformance.audit import causes
from ropespec.conformance.audit.channels import ChannelOrder, channel_order
from ropespec.conformance.audit.judging import LayerCall, Sample, Tables, undecided
from ropespec.conformance.audit.layers import Schedule
from ropespec.conformance.audit.recorder import Attention, AttentionRecorder, Forward
from ropespec.conformance.audit.series import (
    FIRST_CALL,
    STILL,
    Series,
    context_of_all,
    device_of,
    plan,
)
from ropespec.conformance.audit.state import restored
from ropespec.conformance.audit.unrotated import origin_finding, still_finding, values_finding
from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.finding import Finding
from ropespec.conformance.report import Report
from ropespec.conformance.report.model import LayerResult
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.spec.config.model import Model
from ropespec.spec.config.model_types import model_type
from ropespec.spec.config.reader import read_model
from ropespec.spec.validation import InputError

_BUILT_IN = ("eager", "sdpa", "flash_attention", "flex_attention", "paged|")
# The cases that have one cause, by the last word of their names.
_CAUSES = {
    "still": causes.OWN_COUNT,
    "origin": causes.OFF_ORIGIN,
    "values": causes.ROTATED_VALUES,
    "scale": causes.WRONG_SCALE,
}


def audit_model(wrapped: object, stated: Model | None = None) -> Report:
    """`stated` is the reading to hold it to, if not that of its own config."""
    model = _unwrapped(wrapped)
    name = model.config.name_or_path or type(model).__name__
    # The command would load another model, without whatever was done to this one.
    blank = Report(name, "model", "storage", "ropespec.audit(model)", (), subject=_subject(model))
    try:
        stated = stated or read_model(model.config.to_dict())
    except InputError as error:
        return replace(blank, findings=(undecided("config", str(error)),))
    schedule = Schedule(stated, model.config.get_text_config(decoder=True))
    problems = []
    # A multimodal model may insist on an image, and its language model does not.
    for entry in dict.fromkeys([model, model.get_decoder()]):
        with restored(model):
            audit = Audit(entry, schedule)
            if not (problem := audit.run()):
                break
        problems.append(problem)
    else:
        return replace(blank, findings=(undecided("capture", problems[0]),))
    return audit.report(blank)


def _unwrapped(model: object) -> Any:
    """From within torch.compile, DistributedDataParallel, PEFT or the user's own module."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    inner = next((module for module in modules if isinstance(module, PreTrainedModel)), None)
    if inner is None:
        raise InputError(
            f"audit takes a loaded transformers model, not a {type(model).__name__}; "
            "for a name or a folder, run the command `ropespec audit`"
        )
    return inner


def _subject(model: Any) -> str:
    return f"{type(model).__name__} in {str(model.dtype).removeprefix('torch.')}"


def _labelled(attentions: Sequence[Attention]) -> Iterator[tuple[int, str, Attention]]:
    """With each one's layer. A layer may attend twice, or be run again in a loop."""
    counts = Counter[int]()
    for attention in attentions:
        if (number := attention.layer) is not None:
            yield number, f"layer-{number}" + f".{counts[number]}" * bool(counts[number]), attention
            counts[number] += 1


def _raised(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


@dataclass
class Audit:
    model: Any
    schedule: Schedule
    # By layer; None is for those of the whole model.
    findings: dict[int | None, list[Finding]] = field(default_factory=lambda: defaultdict(list))
    not_tested: list[str] = field(default_factory=list)
    _samples: dict[str, Sample] = field(default_factory=dict)
    _orders: dict[str, ChannelOrder] = field(default_factory=dict)
    _tables: Tables = field(default_factory=Tables)
    _layers: int = 0

    def run(self) -> str | None:
        """Returns why nothing could be recorded, if so."""
        model, ropes = self.model, [layer.rope for layer in self.schedule.stated.layers]
        if "position_ids" not in inspect.signature(model.forward).parameters:
            return f"{type(model).__name__} takes no position_ids"
        self._note_limits()
        recorder = AttentionRecorder(model, {rope.head_dim for rope in ropes})
        try:
            with recorder.recording(baseline=True) as forwards:
                FIRST_CALL.run(model)
        except Exception as error:
            return f"a call with text alone raised {_raised(error)}"
        # The chunks of a recurrent layer look like attention, too.
        seen = [each for each in forwards[0].attentions if self._counts(each)]
        if not (chosen := recorder.settle(seen)):
            return "no attention was captured"
        self._check_coverage(chosen)
        for series in plan(ropes, isinstance(model, PreTrainedModel) and model.can_generate()):
            self._run_series(recorder, series)
        self._run_still(recorder)
        return None

    def _counts(self, attention: Attention) -> bool:
        number = attention.layer
        return number is not None and (attention.way != "matmul" or self.schedule.attends(number))

    def _note_limits(self) -> None:
        config, ropes = self.schedule.config, [layer.rope for layer in self.schedule.stated.layers]
        self.not_tested += [
            f"positions past {context_of_all(ropes) - 1:,}",
            "long or padded prompts",
            "the weights, and any norm or gain on q and k",
            "masks, and the attention kernel",
        ]
        if any(rope.axes for rope in ropes):
            self.not_tested.append("the positions that images are given")
        # In most types, setting it has no effect since transformers 5.
        base = None if hasattr(type(config), "rope_theta") else vars(config).get("rope_theta")
        if isinstance(base, int | float) and all(rope.base != base for rope in ropes):
            why = f"config.rope_theta is {base:g}, which is not the base in config.rope_parameters"
            self.findings[None].append(undecided("config", why))
        kernel = config._attn_implementation or "eager"
        if not kernel.startswith(_BUILT_IN) and "/" not in kernel:  # which is one of the hub's
            self.not_tested.append(f"whatever the attention function {kernel} does to q and k")

    def _check_coverage(self, chosen: Sequence[Attention]) -> None:
        """A layer in which nothing was captured has not passed."""
        lists = {each.path.partition(f".{each.layer}")[0] for each in chosen}
        built = max(len(list(self.model.get_submodule(path).children())) for path in lists)
        self._layers = min(built, getattr(self.schedule.config, "num_hidden_layers", built))
        for number in set(range(self._layers)) - {each.layer for each in chosen}:
            if self.schedule.attends(number):
                why = "in some layers, no attention was captured"
                self.findings[number].append(undecided(f"layer-{number}/capture", why))

    def _run_series(self, recorder: AttentionRecorder, series: Series) -> None:
        runs: list[list[Forward]] = []
        try:
            for baseline in (True, False):
                with recorder.recording(baseline) as forwards:
                    series.run(self.model)
                runs.append(forwards)
        except Exception as error:
            name = series.names[max(len(forwards), 1) - 1]
            if runs:  # the same call worked at position 0
                self.findings[None].append(Finding(name, "crash", _raised(error)))
            elif series.generated:
                self.not_tested.append(f"generate, which raised {_raised(error)}")
            else:
                self.findings[None].append(undecided(name, f"{name} raised {_raised(error)}"))
            return
        if len(runs[1]) < len(series.names):
            self.not_tested.append("decoding, as the model returns no cache")
        earlier = np.zeros((series.positions[0].shape[-2], 0))
        for name, positions, *both in zip(series.names, series.positions, *runs, strict=False):
            paths = [[each.path for each in forward.attentions] for forward in both]
            if paths[0] != paths[1] or not paths[0] or both[1].shape != positions.shape[-2:]:
                why = f"{name} did not make the calls that were expected"
                self.findings[None].append(undecided(name, why))
                return
            self._judge_call(name, positions.astype(float), earlier, *both)
            if positions.ndim == 2 and series.cached:
                earlier = np.concatenate([earlier, positions], -1)

    def _run_still(self, recorder: AttentionRecorder) -> None:
        try:
            with recorder.recording(baseline=True, still=True) as forwards:
                STILL.run(self.model)
        except Exception as error:
            self.findings[None].append(undecided("still", f"still raised {_raised(error)}"))
            return
        calls: dict[tuple[int, str], list[tuple[Attention, int]]] = defaultdict(list)
        for forward in forwards:
            for number, label, attention in _labelled(forward.attentions):
                calls[number, label].append((attention, forward.shape[1]))
        for (number, label), each in calls.items():
            # Otherwise the rows may not stand for tokens.
            if not any(finding.doubt for finding in self.findings[number]):
                self.findings[number].append(still_finding(f"{label}/still", each))

    def _judge_call(
        self, name: str, positions: Floats, earlier: Floats, baseline: Forward, actual: Forward
    ) -> None:
        both = zip(_labelled(baseline.attentions), _labelled(actual.attentions), strict=True)
        for (number, label, before), (_, _, after) in both:
            expected, findings = self.schedule.expected(number), self.findings[number]
            rope, width = expected.layer.rope, after.tensors["q"].shape[-1]
            if width != rope.head_dim if expected.rotates else width % 2:
                why = f"heads have {width} channels, and the config's have {rope.head_dim}"
                findings.append(undecided(f"{label}/{name}", why))
                continue
            if expected.rotates and label not in self._orders:
                self._orders[label] = channel_order(before, rope)
                findings += self._unseen_order(label, rope.output)
                findings.append(origin_finding(f"{label}/origin", before, rope))
            call = LayerCall(before, after, expected, self._orders.get(label), self._tables)
            for finding, sample in call.findings(f"{label}/{name}", positions, earlier):
                findings.append(finding)
                if sample:
                    self._samples[finding.case] = sample
            self._keep_one(findings, call.scale_finding(f"{label}/scale"))
            if before.values is None or after.values is None:
                self.not_tested.append("the values, where attention is a matrix product")
            elif not self.schedule.rotates_values and before.values.shape == after.values.shape:
                values = values_finding(f"{label}/values", before.values, after.values)
                self._keep_one(findings, values)

    def _unseen_order(self, label: str, output: str) -> list[Finding]:
        if self._orders[label].seen:
            return []
        why = "the order of the channels, as q is no copy of what a projection returned"
        if output == "same":
            self.not_tested.append(why)
            return []
        return [undecided(f"{label}/order", f"the pairing depends on {why}")]

    @staticmethod
    def _keep_one(findings: list[Finding], new: Finding) -> None:
        """One finding stands for this case in every call: the first that did not pass."""
        at = next((at for at, kept in enumerate(findings) if kept.case == new.case), None)
        if at is None:
            findings.append(new)
        elif findings[at].status == "pass":
            findings[at] = new

    def report(self, blank: Report) -> Report:
        numbers = sorted({*range(self._layers), *(n for n in self.findings if n is not None)})
        device = device_of(self.model).type
        diagnoses = causes.merged(list(self._diagnoses(numbers)))
        if not model_type(self.schedule.config.model_type).known:
            diagnoses = tuple(each for each in diagnoses if not self._excused(each))
        findings = [finding for number in (None, *numbers) for finding in self.findings[number]]
        return replace(
            blank,
            findings=tuple(replace(finding, ran_on=device) for finding in findings),
            diagnoses=diagnoses,
            notes=self.schedule.stated.assumptions,
            not_tested=tuple(dict.fromkeys(self.not_tested)),
            layers=tuple(map(self._layer_result, numbers)),
        )

    def _excused(self, diagnosis: Diagnosis) -> bool:
        """Makes its cases undecided, if they may be a choice of a type that is not known."""
        id, cases = diagnosis.id or "", set(diagnosis.cases)
        layers = {n: each for n, each in self.findings.items() if n is not None and each}
        everywhere = all(cases & {finding.case for finding in each} for each in layers.values())
        if id not in causes.CHOICES and not (id.startswith("convention.") and everywhere):
            return False
        why = f"{diagnosis.summary}; but this type of model is not known, so that may be meant"
        for each in layers.values():
            each[:] = [undecided(f.case, why) if f.case in cases else f for f in each]
        return True

    def _layer_result(self, number: int) -> LayerResult:
        findings, verdict = self.findings[number], "pass"
        if any(finding.failed for finding in findings):
            verdict = "fail"
        elif any(finding.doubt for finding in findings):
            verdict = "undecided"
        rotates = self.schedule.expected(number).rotates if findings else None
        return LayerResult(number, self.schedule.layer_type(number), rotates, verdict)

    def _diagnoses(self, numbers: Sequence[int]) -> Iterator[Diagnosis]:
        inquiry = causes.LayerInquiry(self.schedule.stated.layers)
        for number in numbers:
            by_status: dict[str, list[Sample]] = defaultdict(list)
            failed: dict[str, tuple[str, ...]] = defaultdict(tuple)
            for finding in self.findings[number]:
                if sample := self._samples.get(finding.case):
                    by_status[finding.status].append(sample)
                elif finding.failed:
                    failed[finding.case.rpartition("/")[2]] += (finding.case,)
            failing = by_status["fail"]
            if "still" in failed:  # the other cases then start from a baseline that is rotated
                failed["still"] += (*failed.pop("origin", ()), *(each.case for each in failing))
                failing = []
            yield from (replace(_CAUSES[word], cases=cases) for word, cases in failed.items())
            if not failing:
                continue
            if self.schedule.expected(number).rotates:
                yield from inquiry.diagnoses(failing, by_status["pass"])
            else:
                yield replace(causes.ROTATES, cases=tuple(sample.case for sample in failing))
