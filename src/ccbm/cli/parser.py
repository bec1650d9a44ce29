"""Every command, with the flags that are its own."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ccbm
from ccbm.cli import building, changing, checking, comparing, controlling, flags, learning, using
from ccbm.cli.console import Console, Result

Command = Callable[[Namespace, Console], Result | None]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="cc",
        description="Image classifiers that give their reasons and keep learning. Try: cc demo",
        epilog="Calls that are not listed here go on to the C compiler. `ccbm` is this program without that.",
    )
    _common(parser)
    parser.add_argument("--version", action="version", version=f"ccbm {ccbm.__version__}", help=SUPPRESS)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    run = _command(commands, "run", learning.run, "do everything, from photos to model.onnx and report.html")
    for add in (flags.data, flags.source, flags.models, flags.strategy):
        add(run)
    demo = _command(commands, "demo", learning.demo, "draw some images and learn them; needs no key and no data")
    demo.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where to work (default: ccbm-demo)")
    init = _command(commands, "init", building.init, "start a project")
    init.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: the current folder")
    flags.models(init)

    tasks = _group(commands, "tasks", "add batches of new classes")
    flags.data(_command(tasks, "add", building.add_tasks, "add one task, or cut the data into several"))
    _command(tasks, "remove", building.remove_task, "take back the last task, if it is not learned").add_argument(
        "task", type=int
    )

    back = _command(tasks, "rollback", changing.roll_back, "make task N the last again, and set later ones aside")
    back.add_argument("task", type=int, metavar="N")
    _classes(_group(commands, "classes", "list, rename, merge or retire classes, without their photos"))
    purge = _command(commands, "purge", changing.purge, "remove every trace of a task's single images")
    purge.add_argument("--task", type=int, required=True, metavar="N")

    concepts = _group(commands, "concepts", "build, show and edit the concept bank")
    build = _command(concepts, "build", building.build_concepts, "generate, filter and dedup concepts")
    flags.task(build, "every task that has no concepts")
    flags.source(build)
    show = _command(concepts, "list", building.list_concepts, "show the bank")
    flags.task(show, "all")
    show.add_argument("--dropped", action="store_true", help="show the dropped concepts, with the reasons")

    ban = _command(concepts, "ban", checking.ban, "stop using a concept, now and in later tasks")
    ban.add_argument("concept", metavar="PHRASE")
    ban.add_argument("--class", dest="class_name", metavar="CLASS", help="default: every class")
    give = _command(concepts, "add", checking.add, "make a class use a concept, now and in later tasks")
    give.add_argument("concept", metavar="PHRASE")
    give.add_argument("--class", dest="class_name", metavar="CLASS", required=True)

    cache = _group(commands, "cache", "precompute embeddings and activations")
    fill = _command(cache, "build", building.build_cache, "embed images and concepts")
    flags.task(fill, "all")
    flags.strict(fill)
    flags.cluster(fill)

    _cbm(_group(commands, "cbm", "learn, measure, audit and export the model"))

    _controller(_group(commands, "controller", "name and protect the units of a whole network"))
    _bench(_command(commands, "bench", comparing.bench, "compare strategies over a protocol and several seeds"))

    _using(commands)
    _command(commands, "status", building.status, "show where each task stands")
    _command(commands, "doctor", using.doctor, "show what will run where, and check the install")
    _command(commands, "version", using.version, "show the version")
    return parser


def _classes(commands: Any) -> None:
    _command(commands, "list", changing.list_classes, "show every class with its id and state")
    rename = _command(commands, "rename", changing.rename, "give a class another name; the old one still works")
    rename.add_argument("name", metavar="CLASS")
    rename.add_argument("new_name", metavar="NAME")
    merge = _command(commands, "merge", changing.merge, "make one class of several")
    merge.add_argument("--into", required=True, metavar="NAME", help="a known class, or a new name")
    retire = _command(commands, "retire", changing.retire, "never give these labels again")
    for command in (merge, retire, _command(commands, "restore", changing.restore, "bring retired classes back")):
        command.add_argument("names", nargs="+", metavar="CLASS")


def _using(commands: Any) -> None:
    predict = _command(commands, "predict", using.predict, "label images and give the reasons")
    report = _command(commands, "report", using.report, "write a page or a table of images and their reasons")
    for command in (predict, report):
        command.add_argument("model", type=Path, metavar="MODEL", help="an exported .onnx file")
        flags.top(command, 5)
        flags.strict(command)
    predict.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="images, or what `tasks add` takes")
    predict.add_argument("--contrast", action="store_true", help="also say why not the runner-up")
    predict.add_argument("--versus", metavar="CLASS", help="also say why not this class")
    predict.add_argument(
        "--set", action="append", default=[], metavar="CONCEPT=SCORE", help="a number, present or absent; repeatable"
    )
    report.add_argument("data", type=Path, metavar="DATA", help="a folder of images, or what `tasks add` takes")
    flags.output(report, ".html, .csv, .jsonl or .parquet")
    report.add_argument("--no-photos", action="store_true", help="leave the thumbnails out of the page")
    flags.cluster(report)

    serve = _command(commands, "serve", using.serve, "answer over HTTP, with a web page")
    serve.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="an exported .onnx file, or a project")
    serve.add_argument("--api-key", metavar="KEY", help="ask clients for this key (default: CCBM_API_KEY, or none)")
    serve.add_argument("--audit-log", type=Path, metavar="FILE", help="append one JSON line a decision")
    for flag, kind, default, meaning in (
        ("--host", str, "127.0.0.1", "the address to listen on"),
        ("--port", int, 8000, "0 takes a free one"),
        ("--name", str, "ccbm", "the model's name in the Open Inference Protocol"),
        ("--max-body-mb", float, 32, "megabytes in a request"),
        ("--max-pixels", int, 80_000_000, "pixels in an image"),
        ("--max-images", int, 32, "images in a request"),
        ("--max-queue", int, 128, "images in hand"),
    ):
        serve.add_argument(flag, type=kind, default=default, help=f"{meaning} (default: {default})")


def _cbm(commands: Any) -> None:
    one = _command(commands, "train-task", learning.train_task, "learn task N on top of task N-1")
    one.add_argument("task", type=int, metavar="N")
    for train in (one, _command(commands, "train", learning.train, "learn every task that is new or stale")):
        flags.strategy(train)
        flags.concepts_per_class(train)
    flags.task(_command(commands, "eval", learning.evaluate, "show accuracy and forgetting"), "the latest learned")
    audit = _command(commands, "audit", checking.audit, "show how far the reasons can be trusted")
    flags.task(audit, "the latest learned")
    audit.add_argument("--quick", action="store_true", help="leave out the baselines that need training")
    audit.add_argument("--all", action="store_true", help="list every concept in use")
    diff = _command(commands, "diff", checking.diff, "show what changed between two tasks' models")
    diff.add_argument("first", type=int, metavar="A")
    diff.add_argument("second", type=int, metavar="B")
    sankey = _command(commands, "sankey", checking.sankey, "draw a class's concept weights from one task to the next")
    sankey.add_argument("class_name", metavar="CLASS")
    sankey.add_argument("--tasks", type=int, nargs="+", metavar="N", help="default: the class's own and the next")
    sankey.add_argument("--top", type=int, default=10, metavar="K", help="concepts to name in each (default: 10)")
    flags.output(sankey, ".svg, .png or .pdf")
    export = _command(commands, "export", learning.export, "write the ONNX model")
    flags.task(export, "the latest learned")
    export.add_argument("--head-only", action="store_true", help="take embeddings in place of images")
    flags.output(export, ".onnx")
    flags.top(export, 10)
    export.add_argument("--precision", choices=("fp32", "fp16", "int8"), default="fp32", help="default: fp32")
    export.add_argument(
        "--probe", type=Path, metavar="DATA", help="images to check a lower precision on (default: the project's)"
    )


def _controller(commands: Any) -> None:
    dissect = _command(commands, "dissect", controlling.dissect, "name a CNN's units, and show their strongest images")
    flags.task(dissect, "the latest trained")
    flags.network(dissect, "the task's")
    dissect.add_argument("--weights", type=Path, metavar="FILE", help="a state dict for --network")
    dissect.add_argument("--layer", metavar="NAME", help="a module, such as layer3 (default: the last feature map)")
    dissect.add_argument("--encoder", metavar="NAME", help="outside a project: the CLIP or SigLIP model")
    dissect.add_argument(
        "-o", "--output", type=Path, default=Path("units.html"), metavar="FILE", help="default: %(default)s"
    )
    one = _command(commands, "train-task", controlling.train_task, "train the network of task N-1 on task N")
    one.add_argument("task", type=int, metavar="N")
    for train in (one, _command(commands, "train", controlling.train, "train on every task that is new or stale")):
        train.add_argument(
            "--strategy", metavar="NAME", help="such as freeze-part, freeze-all-gem or ewc (default: freeze-all)"
        )
        flags.network_training(train)
        flags.probe(train, "the task's training images")
    flags.task(_command(commands, "eval", controlling.evaluate, "show accuracy and forgetting"), "the latest trained")
    report = _command(commands, "report", controlling.report, "show which units keep their concept, and what is frozen")
    report.add_argument("-o", "--output", type=Path, metavar="FILE", help="an .html file to write too")
    export = _command(commands, "export", controlling.export, "write the network as ONNX, with its units' names")
    flags.task(export, "the latest trained")
    flags.output(export, ".onnx")
    for command in (dissect, report, export):
        flags.probe(command, "the held-out images")
    for command in (dissect, report):
        command.add_argument("--from", dest="file", type=Path, metavar="FILE", help="concepts (default: the bank's)")


def _bench(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="what `tasks add` takes, or cifar10, cifar100, torchvision:NAME or hf:ID[:CONFIG]"
    )
    flags.test_and_cut(parser)
    parser.add_argument("--tasks", type=int, metavar="T", help="equal tasks, in place of --first and --increment")
    parser.add_argument(
        "--strategies", nargs="+", default=["anchored", "cc-cbm", "lg-cbm"], metavar="NAME", help="default: %(default)s"
    )
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[1993, 1994, 1995], metavar="S", help="default: %(default)s"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="for runs and results (default: ccbm-bench)")
    parser.add_argument("--jobs", type=int, default=1, metavar="J", help="runs at a time (default: 1)")
    parser.add_argument("--settings", type=Path, metavar="FILE", help="settings in the form of ccbm.toml")
    parser.add_argument("--data-root", type=Path, metavar="DIR", help="where named datasets are kept")
    for add in (flags.concepts_per_class, flags.models, flags.network_training, flags.source):
        add(parser)


def _common(parser: ArgumentParser) -> None:
    """These may stand before or after the command, so no level may reset them to a default."""
    parser.add_argument("--project", type=Path, default=SUPPRESS, metavar="DIR", help="default: the current folder")
    parser.add_argument("--json", action="store_true", default=SUPPRESS, help="print one JSON value")
    parser.add_argument("--quiet", action="store_true", default=SUPPRESS, help="show no progress")


def _parser(commands: Any, name: str, summary: str) -> ArgumentParser:
    # No abbreviations: each would be one more spelling that later flags must not break.
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    _common(parser)
    return parser


def _group(commands: Any, name: str, summary: str) -> Any:
    return _parser(commands, name, summary).add_subparsers(metavar="COMMAND", required=True)


def _command(commands: Any, name: str, command: Command, summary: str) -> ArgumentParser:
    parser = _parser(commands, name, summary)
    parser.set_defaults(command=command)
    return parser
