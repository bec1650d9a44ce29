"""Commands that need only an exported model."""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

import ccbm
from ccbm.cli.console import Console, Result, count

if TYPE_CHECKING:
    from ccbm.serve.predictor import Prediction

log = logging.getLogger(__name__)


def predict(options: Namespace, console: Console) -> Result:
    from ccbm.serve.batch import predict_paths
    from ccbm.serve.predictor import Failure

    cases = predict_paths(ccbm.Predictor(options.model), options.paths, options.top, console.progress)
    results = [case.result for case in cases]
    usable = [result for result in results if not isinstance(result, Failure)]
    for result in results:
        if isinstance(result, Failure):
            log.warning("Skipped %s: %s.", result.path, result.error)
    text = "\n\n".join(map(_explained, usable)) or "No image could be used."
    return Result([result.to_dict() for result in results], text, 0 if usable else 2)


def _explained(prediction: "Prediction") -> str:
    doubt = ", but unknown: unlike every class learned" if prediction.unknown else ""
    return "\n".join(
        [
            f"{prediction.path}: {prediction.label} ({prediction.probability:.1%}){doubt}",
            *(f"  {reason.contribution:+6.2f}  {reason.name}" for reason in prediction.concepts),
            f"  {prediction.remainder:+6.2f}  (other concepts)",
            f"  {prediction.bias:+6.2f}  (bias)",
        ]
    )


def report(options: Namespace, console: Console) -> Result:
    from ccbm.serve.batch import predict_paths
    from ccbm.serve.report import write_report

    predictor = ccbm.Predictor(options.model)
    cases = predict_paths(predictor, [options.data], options.top, console.progress)
    counts = write_report(cases, predictor.metadata, options.output, options.data.resolve().name)
    text = f"Wrote {options.output}: {count(counts['images'], 'image')}"
    text += f", {counts['correct']} of {counts['labelled']} correct" if counts["labelled"] else ""
    return Result({"path": options.output, **counts}, f"{text}, {counts['skipped']} skipped.")


def version(options: Namespace, console: Console) -> Result:
    return Result({"version": ccbm.__version__}, f"ccbm {ccbm.__version__}")
