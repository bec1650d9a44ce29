"""A benchmark's figures over its seeds: as JSON, as a table and as curves."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ccbm.bench.record import RunRecord
from ccbm.core.files import write_bytes, write_json
from ccbm.plots.curves import Curve, draw_curves

# Each figure's heading and decimals.
COLUMNS = {
    "last_accuracy": ("last", 1),
    "average_accuracy": ("average", 1),
    "average_accuracy_from_task_2": ("from task 2", 1),
    "forgetting": ("forgetting", 1),
    "average_forgetting": ("average forgetting", 1),
    "learning_accuracy": ("learning", 1),
    "concepts_per_task": ("concepts a task", 0),
    "fidelity": ("fidelity", 2),
    "retention": ("retention", 2),
    "frozen_retention": ("among frozen", 2),
    "frozen_share": ("weights frozen", 2),
    "seconds": ("seconds", 0),
    "peak_megabytes": ("peak MB", 0),
    "gpu_megabytes": ("GPU MB", 0),
    "stored_megabytes": ("stored MB", 1),
}
_SERIES = ("accuracies", "matrix", "concepts_added", "concept_units", "task_retention")


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _figures(seed: int, record: RunRecord) -> dict[str, Any]:
    assert record.evaluation is not None
    each = {name: [getattr(task, name) for task in record.tasks] for name in type(record.tasks[0]).model_fields}
    retention = record.retention or [None] * len(record.tasks)
    return {
        "seed": seed,
        **{name: value for name, value in asdict(record.evaluation).items() if name not in ("estimated", "purged")},
        "concepts_added": each["concepts_added"],
        "concepts_per_task": _mean(each["concepts_added"]),
        "fidelity": _mean(each["fidelity"]),
        "concept_units": each["concept_units"],
        "task_retention": retention,
        "retention": _mean(retention),
        "frozen_retention": _mean(record.frozen_retention),
        "frozen_share": each["frozen_share"][-1],
        "seconds": sum(each["seconds"]),
        "task_seconds": each["seconds"],
        "threads": max(each["threads"]),
        "peak_megabytes": max(each["peak_megabytes"]),
        "gpu_megabytes": max(filter(None, each["gpu_megabytes"]), default=None),
        "stored_megabytes": each["stored_megabytes"][-1],
    }


def _over_seeds(values: list[Any], spread: bool) -> Any:
    """The mean, or the sample standard deviation, of numbers or of lists of one shape, entry by entry."""
    if isinstance(values[0], list):
        return [_over_seeds(list(entries), spread) for entries in zip(*values, strict=True)]
    known = [value for value in values if value is not None]
    return (stdev(known) if len(known) > 1 else None) if spread else _mean(known)


def gather_results(records: dict[tuple[str, int], RunRecord], sizes: list[int]) -> dict[str, Any]:
    """Finished runs, by strategy and seed, over tasks of `sizes` classes."""
    runs: dict[str, list[dict[str, Any]]] = {}
    for (strategy, seed), record in records.items():
        runs.setdefault(strategy, []).append(_figures(seed, record))

    def summary(own: list[dict[str, Any]], spread: bool) -> dict[str, Any]:
        return {name: _over_seeds([run[name] for run in own], spread) for name in (*COLUMNS, *_SERIES)}

    return {
        "classes_per_task": sizes,
        "strategies": {
            name: {"mean": summary(own, False), "std": summary(own, True), "runs": own} for name, own in runs.items()
        },
    }


def plus_minus(mean: float | None, spread: float | None, digits: int = 1) -> str:
    return "-" if mean is None else f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def rows(results: dict[str, Any]) -> list[list[str]]:
    """The headings, then each strategy. A figure that no strategy has gets no column."""
    strategies = results["strategies"]
    names = [name for name in COLUMNS if any(own["mean"][name] is not None for own in strategies.values())]
    lines = [["strategy", "seeds", *(COLUMNS[name][0] for name in names)]]
    for strategy, own in strategies.items():
        cells = (plus_minus(own["mean"][name], own["std"][name], COLUMNS[name][1]) for name in names)
        lines.append([strategy, str(len(own["runs"])), *cells])
    return lines


def write_results(results: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the results with the `files` that hold them. Without a finished run, earlier files stay."""
    if not results["strategies"]:
        return results | {"files": []}
    files = [folder / name for name in ("results.json", "results.md", "curves.svg")]
    write_json(files[0], results)
    header, *body = rows(results)
    lines = (f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *body))
    write_bytes(files[1], "".join(lines).encode())
    curves = [
        Curve(name, own["mean"]["accuracies"], own["std"]["accuracies"]) for name, own in results["strategies"].items()
    ]
    draw_curves(curves, results["classes_per_task"], files[2])
    return results | {"files": files}
