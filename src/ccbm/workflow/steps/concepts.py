"""Build a task's concept bank from the source that the user chose."""

import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ccbm.conceptbank.bank import Bank, Proposals, Reply, Source
from ccbm.conceptbank.build import build_concepts
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.conceptbank.sources.file import read_concepts_file, select_classes
from ccbm.conceptbank.sources.llm import ask_about, read_replies
from ccbm.core.files import digest
from ccbm.core.progress import OnProgress
from ccbm.errors import CcbmError
from ccbm.store import Store
from ccbm.workflow.steps.cache import prepare
from ccbm.workflow.steps.embedders import Embedders

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proposed:
    source: Source
    origin: str
    phrases: Proposals | None
    replies: list[Reply] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def propose(
    store: Store, tasks: list[int], file: Path | None, llm: LanguageModel | None, on_progress: OnProgress
) -> dict[int, Proposed]:
    """Each task's candidates. This comes before any image is encoded, so a bad file or server fails at once."""
    if file and llm:
        raise CcbmError("Concepts come from a file or from a language model. Leave out --from or --llm.")
    classes = {task: store.task(task).classes for task in tasks}
    if without := [task for task, names in classes.items() if not names]:
        raise CcbmError(f"Task {without[0]} brings no new class, so it has no concepts of its own.")
    if llm:
        proposed = {}
        for task, names in classes.items():
            replies = ask_about(llm, names, store.replies, on_progress)
            phrases, notices = read_replies(replies, llm.visual_only)
            proposed[task] = Proposed("llm", llm.model, phrases, replies, notices)
        return proposed
    if file is None:
        return dict.fromkeys(tasks, Proposed("vocabulary", "built-in vocabulary", None))
    content = read_concepts_file(file)
    if isinstance(content, list):
        each = {task: Proposals(offered=dict.fromkeys(names, content)) for task, names in classes.items()}
    else:
        found = select_classes(content, [name for names in classes.values() for name in names], file) if tasks else {}
        each = {task: Proposals({name: found[name] for name in names}) for task, names in classes.items()}
    return {task: Proposed("file", file.name, proposals) for task, proposals in each.items()}


def earlier_concepts(store: Store, task: int) -> list[str]:
    texts: list[str] = []
    for earlier in range(1, task):
        texts += [concept.text for concept in require_bank(store, earlier).kept]
    return texts


def require_bank(store: Store, task: int) -> Bank:
    store.task(task)
    bank = store.bank(task)
    if bank is None:
        raise CcbmError(f"Task {task} has no concepts yet. Run: cc concepts build --task {task}")
    return bank


def request_digest(store: Store, proposed: Proposed) -> str:
    return digest(
        [proposed.source, proposed.phrases and asdict(proposed.phrases), store.settings.concepts.model_dump()]
    )


def build_bank(store: Store, models: Embedders, task: int, proposed: Proposed) -> Bank:
    earlier = earlier_concepts(store, task)
    prepared = prepare(store, models, task)
    classes = store.task(task).classes
    images = models.embedded([example for example in prepared.training if example.label in classes], classes)
    evidence = Evidence(
        classes=classes,
        labels=images.labels,
        embeddings=images.encoded,
        features=None if images.embeddings is None else images.features,
        embed_text=models.texts,
        embed_sentence=models.sentences,
        cut_short=models.texts.cut_short,
        earlier_classes=store.catalogue(task - 1).classes,
        earlier_concepts=earlier,
        earlier_centroids=[store.centroids(number) for number in range(1, task) if store.task(number).classes],
        banned=[edit.concept for edit in store.edits() if edit.class_name is None],
    )
    concepts, notices = build_concepts(proposed.phrases, proposed.source, evidence, store.settings.concepts)
    bank = Bank(
        source=proposed.source,
        origin=proposed.origin,
        concepts=concepts,
        notices=proposed.notices + notices,
        replies=proposed.replies,
        request=request_digest(store, proposed),
        earlier=digest(earlier),
    )
    store.save_bank(task, bank, evidence.centroids)
    for notice in bank.notices:
        log.warning("Task %d: %s", task, notice)
    return bank
