"""Flags that several commands share."""

from argparse import ArgumentParser
from pathlib import Path


def task(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--task", type=int, metavar="N", help=f"default: {default}")


def top(parser: ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--top", type=int, default=default, metavar="K", help=f"concepts with each label (default: {default})"
    )


def strategy(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--strategy",
        metavar="NAME",
        help="anchored, or a paper's method such as cc-cbm, lf-cbm or lg-cbm (default: the last task's, or anchored)",
    )


def concepts_per_class(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--concepts-per-class",
        type=int,
        metavar="K",
        help="the most that a class may use in anchored, and how many lg-cbm selects for each (default: 10)",
    )


def models(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--encoder",
        metavar="NAME",
        help="a CLIP or SigLIP model: a hub id or folder for transformers, or hf-hub:ID, local-dir:FOLDER "
        "or open_clip:MODEL/TAG for open_clip (default: google/siglip-base-patch16-224)",
    )
    parser.add_argument(
        "--backbone", metavar="NAME", help="a timm model to predict with, such as timm/resnet18.a1_in1k"
    )


def data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="class folders, a list of path and label, Parquet files or an .npz file"
    )
    test_and_cut(parser)
    parser.add_argument("--seed", type=int, metavar="S", help="shuffle the classes first")
    strict(parser)


def test_and_cut(parser: ArgumentParser) -> None:
    parser.add_argument("--test", type=Path, metavar="DATA", help="images to measure on; classes match by name")
    parser.add_argument("--first", type=int, metavar="N", help="classes in the first task")
    parser.add_argument("--increment", type=int, metavar="M", help="classes in each later task")


def source(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("concepts (with neither --from nor --llm, from the built-in vocabulary)")
    group.add_argument("--from", dest="file", type=Path, metavar="FILE", help="JSON, YAML, CSV, TSV or a list of lines")
    group.add_argument("--llm", metavar="MODEL", help="a chat model; the key is read from OPENAI_API_KEY")
    group.add_argument(
        "--base-url", metavar="URL", help="an OpenAI-compatible server, such as http://127.0.0.1:8080/v1"
    )
    group.add_argument("--domain", metavar="TEXT", help='what the photos show, such as "groceries in a shop"')
    group.add_argument(
        "--prompts",
        metavar="NAMES",
        help="default: features,context,superclass. LG-CBM's: sentences, or {food,flower,car}-sentences",
    )
    group.add_argument("--any-features", action="store_true", help="also take concepts that no photo shows")
    group.add_argument("--concurrency", type=int, metavar="N", help="requests at a time (default: 4)")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="for one request (default: 180)")


def output(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help=f"the {what} file to write")


def network(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--network", metavar="NAME", help=f"a timm model by name or folder, or torchvision:NAME (default: {default})"
    )
    parser.add_argument("--image-size", type=int, metavar="S", help="the side of the square that the network sees")


def network_training(parser: ArgumentParser) -> None:
    network(parser, "timm/resnet18.a1_in1k")
    parser.add_argument(
        "--from-scratch", dest="pretrained", action="store_false", default=None, help="start from random weights"
    )
    parser.add_argument("--epochs", type=int, metavar="E", help="a whole network's passes over a task (default: 10)")


def probe(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--probe", type=Path, metavar="DATA", help=f"any images to name units by (default: {default})")


def strict(parser: ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="stop at an image that cannot be used")


def cluster(parser: ArgumentParser) -> None:
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler, such as tcp://127.0.0.1:8786")
