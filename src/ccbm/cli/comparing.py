"""The command that compares strategies."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ccbm.cli.console import Console, Result, table
from ccbm.cli.options import language_model, network_flags, project_folder
from ccbm.core.files import user_cache
from ccbm.errors import CcbmError

if TYPE_CHECKING:
    from ccbm.settings import Settings

log = logging.getLogger(__name__)


def bench(options: Namespace, console: Console) -> Result:
    from ccbm.bench.plan import Plan, Runs
    from ccbm.bench.results import rows
    from ccbm.bench.run import benchmark
    from ccbm.data.named import fetch

    llm, settings, data, test = language_model(options), _settings(options), Path(options.data), None
    strategies = dict.fromkeys(name for names in options.strategies for name in names.split(",") if name)
    runs = Runs(list(strategies), list(dict.fromkeys(options.seeds)), options.jobs)
    if not data.exists():
        data, test = fetch(options.data, options.data_root or user_cache() / "datasets", console.progress)
    plan = Plan(
        data, options.test or test, settings, options.tasks, options.first, options.increment, options.file, llm
    )
    folder = options.output or project_folder(options, "ccbm-bench")
    results = benchmark(plan, runs, folder, console.progress)
    for failure in results["failures"]:
        log.warning("%s, seed %d, failed: %s", failure["strategy"], failure["seed"], failure["error"])
    if not results["strategies"]:
        raise CcbmError("No run finished. Mend the cause above, then run the command again.")
    header, *body = rows(results)
    parts = [_matrix(name, own) for name, own in results["strategies"].items()]
    parts += [table(header, body), f"Wrote {', '.join(map(str, results['files']))}."]
    return Result(results, "\n\n".join(parts), 2 if results["failures"] else 0)


def _settings(options: Namespace) -> "Settings":
    from ccbm.embedding.encoders import canonical_name
    from ccbm.settings import Settings, read_settings
    from ccbm.workflow.controller.networks import network_name

    settings = read_settings(options.settings) if options.settings else Settings()
    controller = settings.controller.override(**network_flags(options))
    backbone = options.backbone or settings.backbone
    return settings.model_copy(
        update={
            "encoder": canonical_name(options.encoder or settings.encoder),
            "backbone": canonical_name(backbone, "timm") if backbone else None,
            "controller": controller.override(network=network_name(controller.network)),
            "learning": settings.learning.override(concepts_per_class=options.concepts_per_class),
        }
    )


def _matrix(strategy: str, own: dict[str, Any]) -> str:
    from ccbm.bench.results import plus_minus

    mean, spread = own["mean"], own["std"]
    tasks = range(len(mean["matrix"]))
    body = (
        [
            task + 1,
            plus_minus(mean["concepts_added"][task], None, 0),
            plus_minus(mean["accuracies"][task], spread["accuracies"][task]),
            *(plus_minus(value, None) for value in mean["matrix"][task]),
        ]
        for task in tasks
    )
    return f"{strategy}\n" + table(
        ["after task", "new concepts", "all so far", *(f"task {t + 1}" for t in tasks)], body
    )
