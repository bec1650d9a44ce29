"""Ask a vision model whether bird species have attributes, and compare its answers with people's votes.

    python benchmarks/vision.py BIRDS --llm MODEL --base-url http://127.0.0.1:8080/v1 [--questions 100]

BIRDS holds `photos/train/SPECIES/` and `votes.csv`, the percentage of people who saw each phrase in each species.
Half of the questions have 50 or more and half have less, so a model that does not look agrees with half.
The photos are sent to the server. With one seed, fewer questions are the start of more, so `--replies` can be reused.
"""

import argparse
import csv
import random
import tempfile
import time
from pathlib import Path

import measuring  # noqa: F401 - silences the notices

from ccbm import LanguageModel, Project
from ccbm.conceptbank.answers.vision import answer_questions
from ccbm.history.history import History
from ccbm.settings import Settings
from ccbm.store.store import Store
from ccbm.workflow.photos import PHOTOS_PER_CLASS, sample_photos

MAJORITY = 50


def sample_questions(votes_file: Path, count: int, seed: int) -> dict[tuple[str, str], bool]:
    """Return (species, phrase) questions with the majority's answer, which is yes and no in turn."""
    by_majority: dict[bool, list[tuple[str, str]]] = {True: [], False: []}
    with votes_file.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            species = row.pop("class")
            for phrase, votes in row.items():
                by_majority[float(votes) >= MAJORITY].append((species, phrase))
    chance = random.Random(seed)
    for questions in by_majority.values():
        chance.shuffle(questions)
    pairs = list(zip(by_majority[True], by_majority[False], strict=False))[: count // 2]
    return {question: majority for pair in pairs for question, majority in zip(pair, (True, False), strict=True)}


def print_share(what: str, outcomes: list[bool]) -> None:
    share = f" ({sum(outcomes) / len(outcomes):.0%})" if outcomes else ""
    print(f"{what}: {sum(outcomes)} of {len(outcomes)}{share}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("birds", type=Path)
    parser.add_argument("--llm", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--photos", type=int, choices=range(1, PHOTOS_PER_CLASS + 1), default=PHOTOS_PER_CLASS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--replies", type=Path, help="a folder that keeps the replies between runs")
    options = parser.parse_args()
    llm = LanguageModel(
        options.llm, base_url=options.base_url, domain="birds", concurrency=options.concurrency, show_photos=True
    )
    majorities = sample_questions(options.birds / "votes.csv", options.questions, options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        store = Store.create(Path(scratch) / "project", Settings())
        Project(store.root).add_task(options.birds / "photos" / "train")
        sampled = sample_photos(History.read(store), [species for species, _ in majorities])
        photos = {species: jpegs[: options.photos] for species, jpegs in sampled.items()}
        asked = [question for question in majorities if question[0] in photos]
        start = time.perf_counter()
        answers = answer_questions(llm, asked, photos, options.replies or Path(scratch) / "replies")
    print(f"{len(asked)} questions, photos in each: {options.photos}, {time.perf_counter() - start:.0f} s")
    said = {(species, phrase): answer for species, phrase, answer in answers}
    print_share("Unclear replies", [question not in said for question in asked])
    print_share("Answers that agree with the votes", [said[question] == majorities[question] for question in said])
    print_share("Answers that are yes", list(said.values()))
    print_share("  where people say yes", [said[question] for question in said if majorities[question]])
    print_share("  where people say no", [said[question] for question in said if not majorities[question]])


if __name__ == "__main__":
    main()
