"""Commands that need only an exported model."""

import logging
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

import ccbm
from ccbm.cli.console import Console, Result, count, table
from ccbm.cli.options import project_folder
from ccbm.errors import CcbmError, listing

if TYPE_CHECKING:
    from ccbm.serve.reasoning import Contrast, Prediction

log = logging.getLogger(__name__)


def predict(options: Namespace, console: Console) -> Result:
    from ccbm.serve.batch import BatchPredictor
    from ccbm.serve.model import ExportedModel
    from ccbm.serve.predictor import Failure
    from ccbm.serve.reasoning import Reasoner

    model, overrides = ExportedModel(options.model), dict(map(_override, options.set))
    reasoner = Reasoner(model.metadata, options.top, overrides, options.versus or options.contrast)
    batch = BatchPredictor(model, reasoner, strict=options.strict, on_progress=console.progress)
    results = [case.result for case in batch.cases(options.paths)]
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
    from ccbm.core.cluster import Cluster
    from ccbm.serve.batch import BatchPredictor
    from ccbm.serve.model import ExportedModel
    from ccbm.serve.reasoning import Reasoner
    from ccbm.serve.reports import PAGES, check_report_path, write_report

    check_report_path(options.output)
    if options.output.resolve() == options.data.resolve():
        raise CcbmError(f"{options.output} is the data itself. Give the report another name.")
    cluster = None if options.cluster is None else Cluster(options.cluster)
    model = ExportedModel(options.model)
    photos = options.output.suffix.lower() in PAGES and not options.no_photos
    reasoner = Reasoner(model.metadata, options.top, None, False)
    cases = BatchPredictor(model, reasoner, photos, options.strict, cluster, console.progress).cases([options.data])
    counts = write_report(cases, model, options.output, options.data.resolve().name, options.top)
    text = f"Wrote {options.output}: {count(counts['images'], 'image')}"
    text += f", {counts['correct']} of {counts['labelled']} correct" if counts["labelled"] else ""
    return Result({"path": options.output, **counts}, f"{text}, {counts['skipped']} skipped.")


def serve(options: Namespace, console: Console) -> None:
    from ccbm.serve.web.limits import Limits
    from ccbm.serve.web.server import serve
    from ccbm.serve.web.service import Service
    from ccbm.serve.web.versions import Versions

    key = os.environ.get("CCBM_API_KEY") if options.api_key is None else options.api_key
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise CcbmError("The API key must be printable ASCII, and not empty. For no key, unset CCBM_API_KEY.")
    limits = Limits(options.max_body_mb, options.max_pixels, options.max_images, options.max_queue)
    versions = Versions(options.model or project_folder(options))

    def announce(url: str) -> None:
        provider, tasks = versions.get(None).entry.provider, list(versions.current)
        text = f"Serving task {listing(tasks, limit=20)} on {provider} at {url}"
        console.show(Result({"url": url, "provider": provider, "tasks": tasks}, text))
        sys.stdout.flush()

    console.repeats = True
    serve(Service(versions, limits, options.audit_log), options.host, options.port, options.name, key, announce)


def doctor(options: Namespace, console: Console) -> Result:
    from ccbm.doctor import diagnose

    found = diagnose()
    lines = [table(["work", "runs on", "with"], ([own.work, own.device, own.library] for own in found.places))]
    lines += [f"Problem: {text}" for text in found.problems] + [f"Hint: {text}" for text in found.hints]
    verdict = [] if found.problems else ["No problem found."]
    return Result(asdict(found), "\n".join(lines + verdict), 2 if found.problems else 0)


def version(options: Namespace, console: Console) -> Result:
    return Result({"version": ccbm.__version__}, f"ccbm {ccbm.__version__}")
