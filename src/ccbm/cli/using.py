"""Commands that need only an exported model."""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

import ccbm
from ccbm.cli.console import Console, Result, count
from ccbm.errors import CcbmError

if TYPE_CHECKING:
    from ccbm.serve.reasoning import Contrast, Prediction

log = logging.getLogger(__name__)


def predict(options: Namespace, console: Console) -> Result:
    from ccbm.serve.batch import predict_paths
    from ccbm.serve.predictor import Failure

    asked = {
        "top": options.top,
        "overrides": dict(map(_override, options.set)),
        "versus": options.versus or options.contrast,
    }
    cases = predict_paths(ccbm.Predictor(options.model), options.paths, asked, console.progress)
    results = [case.result for case in cases]
    usable = [result for result in results if not isinstance(result, Failure)]
    for result in results:
        if isinstance(result, Failure):
            log.warning("Skipped %s: %s.", result.path, result.error)
    text = "\n\n".join(map(_explained, usable)) or "No image could be used."
    return Result([result.to_dict() for result in results], text, 0 if usable else 2)


def _override(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise CcbmError(f"--set takes CONCEPT=SCORE, such as 'yellow peel=absent', not {text!r}.")
    return name, value.strip().lower()


def _explained(prediction: "Prediction") -> str:
    title = f"{prediction.path}: {prediction.label} ({prediction.probability:.1%})"
    if before := prediction.before:
        title += f", from {before.label} ({before.probability:.1%}) without --set"
    if prediction.unknown:
        title += ", but unknown: unlike every class learned"
    lines = [title, *_sum(prediction)]
    if rival := prediction.contrast:
        lines += [f"and not {rival.label} ({rival.probability:.1%}), which is {rival.margin:.2f} behind:", *_sum(rival)]
    return "\n".join(lines)


def _sum(parts: "Prediction | Contrast") -> list[str]:
    terms = [(reason.contribution, reason.name) for reason in parts.concepts]
    return [
        f"  {value:+6.2f}  {name}"
        for value, name in (*terms, (parts.remainder, "(other concepts)"), (parts.bias, "(bias)"))
    ]


def report(options: Namespace, console: Console) -> Result:
    from ccbm.serve.batch import predict_paths
    from ccbm.serve.report import write_report

    predictor = ccbm.Predictor(options.model)
    cases = predict_paths(predictor, [options.data], {"top": options.top}, console.progress)
    counts = write_report(cases, predictor.metadata, options.output, options.data.resolve().name)
    text = f"Wrote {options.output}: {count(counts['images'], 'image')}"
    text += f", {counts['correct']} of {counts['labelled']} correct" if counts["labelled"] else ""
    return Result({"path": options.output, **counts}, f"{text}, {counts['skipped']} skipped.")


def version(options: Namespace, console: Console) -> Result:
    return Result({"version": ccbm.__version__}, f"ccbm {ccbm.__version__}")
