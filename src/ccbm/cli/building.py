"""Commands that set a project up: tasks, concepts and the cache."""

from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import ccbm
from ccbm.cli.console import Console, Result, count, table
from ccbm.cli.options import language_model, open_project, project_folder
from ccbm.errors import listing

if TYPE_CHECKING:
    from ccbm.workflow.steps.status import TaskStatus

_SOURCES = {"llm": "the language model {}", "file": "the file {}", "vocabulary": "the {}"}


def init(options: Namespace, console: Console) -> Result:
    project = ccbm.Project.create(project_folder(options), encoder=options.encoder, backbone=options.backbone)
    return Result(
        _about(project), f"Started a project in {project.path} with {project.encoder}.\nNext: cc tasks add DATA"
    )


def add_tasks(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    added = project.add_tasks(
        options.data,
        options.test,
        first=options.first,
        increment=options.increment,
        seed=options.seed,
        strict=options.strict,
    )
    statuses = project.status()
    tasks = [statuses[task - 1] for task in added]
    lines = [
        f"Task {task.task}: {_content(task)}, {task.images} training and {task.test_images} test images."
        for task in tasks
    ]
    return Result([_task_value(task) for task in tasks], "\n".join([*lines, _next_step(statuses)]))


def _content(task: "TaskStatus") -> str:
    parts = [f"{count(len(task.classes), 'class')} ({listing(task.classes, limit=3)})"] if task.classes else []
    parts += [f"more photos of {listing(task.extended, limit=3)}"] if task.extended else []
    return task.change or " and ".join(parts)


def remove_task(options: Namespace, console: Console) -> Result:
    open_project(options, console).remove_task(options.task)
    return Result({"removed": options.task}, f"Removed task {options.task}.")


def build_concepts(options: Namespace, console: Console) -> Result:
    banks = open_project(options, console).build_concepts(options.task, file=options.file, llm=language_model(options))
    values, lines = [], []
    for task, bank in banks.items():
        merged = sum(concept.merged_into is not None for concept in bank.concepts)
        tally = {"kept": len(bank.kept), "merged": merged, "dropped": len(bank.dropped) - merged}
        values.append({"task": task, "source": bank.source, "origin": bank.origin, **tally, "notices": bank.notices})
        outcome = ", ".join(f"{number} {what}" for what, number in tally.items())
        lines.append(f"Task {task}: concepts from {_SOURCES[bank.source].format(bank.origin)}: {outcome}.")
    return Result(values, "\n".join(lines) or "Every task has concepts. To redo one, run: cc concepts build --task N")


def list_concepts(options: Namespace, console: Console) -> Result:
    listed = open_project(options, console).list_concepts(options.task)
    values: list[dict[str, Any]] = [
        {"task": task, **concept.model_dump(), "reason": concept.reason or None}
        for task, concept in listed
        if concept.kept != options.dropped
    ]
    last = "reason" if options.dropped else "source"
    rows = ([value["task"], value["text"], listing(value["owners"], limit=3), value[last]] for value in values)
    return Result(values, table(["task", "concept", "classes", last], rows))


def build_cache(options: Namespace, console: Console) -> Result:
    summary = open_project(options, console).build_cache(options.task, strict=options.strict, cluster=options.cluster)
    text = (
        f"{count(summary.images, 'image')}: {summary.encoded} encoded, {summary.imported} imported, "
        f"{summary.cached} already cached; {len(summary.skipped)} skipped.\n"
        f"Activations for {count(summary.concepts, 'concept')}; {count(summary.phrases_encoded, 'phrase')} encoded."
    )
    return Result(asdict(summary), text)


def status(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    tasks = project.status()
    lines = [f"Project {project.path}", f"Encoder {project.encoder}"]
    lines += [f"Backbone {project.backbone}"] if project.backbone else []
    states = ["bank", "model", *(["network"] if any(task.network != "missing" for task in tasks) else [])]
    rows = (
        [t.task, len(t.classes), t.images, t.test_images, t.concepts, t.source or "-", *(getattr(t, s) for s in states)]
        for t in tasks
    )
    lines += [table(["task", "classes", "images", "test", "concepts", "source", *states], rows)] if tasks else []
    lines += [f"Task {task.task}: {_content(task)}." for task in tasks if task.change or task.extended]
    lines += [f"Purged: task {listing(purged, limit=50)}."] if (purged := [t.task for t in tasks if t.purged]) else []
    return Result(
        _about(project) | {"tasks": [_task_value(task) for task in tasks]}, "\n".join([*lines, _next_step(tasks)])
    )


def _about(project: "ccbm.Project") -> dict[str, Any]:
    return {"project": project.path, "encoder": project.encoder, "backbone": project.backbone}


def _task_value(task: "TaskStatus") -> dict[str, Any]:
    return {name: value for name, value in asdict(task).items() if name != "lineage"}


def _next_step(tasks: "list[TaskStatus]") -> str:
    if not tasks:
        return "Next: cc tasks add DATA"
    if any(task.bank == "missing" for task in tasks):
        return "Next: cc concepts build"
    return "Next: cc cbm train" if tasks[-1].model != "ready" else "Next: cc cbm export -o model.onnx"
