"""Build a task's concept bank from the source that the user chose."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

from ccbm.conceptbank.bank import Bank, Proposals, Reply, Source
from ccbm.conceptbank.build import build_concepts, describe_bare_classes, describe_drops, keep_concepts
from ccbm.conceptbank.look_alikes import find_look_alikes
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.conceptbank.sources.file import ConceptsFile, read_concepts_file, select_classes
from ccbm.conceptbank.sources.llm import read_replies, request_replies
from ccbm.core.files import digest
from ccbm.core.progress import stage
from ccbm.errors import CcbmError
from ccbm.settings import read_retired
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.steps.centroids import class_centroids
from ccbm.workflow.steps.evidence import gather_evidence
from ccbm.workflow.steps.photos import sample_photos
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConceptSource:
    """Where concepts come from: a `file`, an `llm`, or with neither the built-in vocabulary.

    With `exact`, the file's phrases are the concepts: none is filtered out, and none is added.
    """

    file: Path | None = None
    llm: LanguageModel | None = None
    exact: bool = False


@dataclass(frozen=True)
class Candidates:
    """What a source proposes for one task. The vocabulary has no `phrases` until it has seen the images."""

    source: Source
    origin: str
    phrases: Proposals | None
    replies: list[Reply] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    exact: bool = False


def build_banks(workspace: Workspace, task: int | None, source: ConceptSource) -> dict[int, Bank]:
    """Build the bank of one task, or of every task that has none."""
    store = workspace.store
    tasks = [number for number in store.tasks() if not store.bank(number)] if task is None else [task]
    store.task(tasks[0] if tasks else 1)
    if tasks:
        earlier_concepts(store, tasks[0])  # Out of order? Say so before asking anyone.
    candidates = propose(workspace, tasks, source)
    return {number: build_bank(workspace, number, candidates[number]) for number in tasks}


def propose(workspace: Workspace, tasks: list[int], source: ConceptSource) -> dict[int, Candidates]:
    """Gather each task's candidates. Unless a model is to see photos, none is encoded yet, so a slip fails at once."""
    store, file, llm = workspace.store, source.file, source.llm
    if file and llm:
        raise CcbmError("Concepts come from a file or from a language model. Leave out --from or --llm.")
    if source.exact and not file:
        raise CcbmError("--exact keeps the phrases of a file as they are. Name one with --from FILE.")
    classes = {task: store.task(task).classes for task in tasks}
    if classless := [task for task, names in classes.items() if not names]:
        raise CcbmError(f"Task {classless[0]} brings no new class, so it has no concepts of its own.")
    if llm:
        candidates, folder = {}, store.path(Item.REPLIES)
        for task, names in classes.items():
            photos, look_alikes = _gather_photos(workspace, task) if llm.show_photos else (None, None)
            replies = request_replies(llm, names, folder, workspace.on_progress, photos, look_alikes)
            phrases, notices = read_replies(replies, llm.visual_only)
            candidates[task] = Candidates("llm", llm.model, phrases, replies, notices)
        return candidates
    if file is None:
        return dict.fromkeys(tasks, Candidates("vocabulary", "built-in vocabulary", None))
    spellings = store.catalogue().spellings()
    return _propose_given(read_concepts_file(file, spellings), file.name, classes, spellings, source.exact)


def _propose_given(
    content: ConceptsFile, origin: str, classes: dict[int, list[str]], spellings: Mapping[str, str], exact: bool
) -> dict[int, Candidates]:
    """Divide the user's own phrases among the tasks. What there is to say of their keys goes with the first."""
    notices: list[str] = []
    if not classes:
        return {}
    if isinstance(content, list):
        by_task = {task: Proposals(offered=dict.fromkeys(names, content)) for task, names in classes.items()}
    else:
        by_class, notices = select_classes(content, [*chain.from_iterable(classes.values())], spellings, origin)
        by_task = {task: Proposals({name: by_class[name] for name in names}) for task, names in classes.items()}
    return {
        task: Candidates("file", origin, proposals, notices=notices if task == min(classes) else [], exact=exact)
        for task, proposals in by_task.items()
    }


def _gather_photos(workspace: Workspace, task: int) -> tuple[dict[str, list[bytes]], dict[str, list[str]]]:
    """Find the look-alikes of a task's classes among the classes so far, and photos of both for a vision model."""
    store, classes = workspace.store, workspace.store.task(task).classes
    look_alikes = find_look_alikes(store.catalogue(task).classes, class_centroids(workspace, task))
    return sample_photos(store, [*classes, *(other for name in classes for other in look_alikes[name])]), look_alikes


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


def request_digest(store: Store, candidates: Candidates) -> str:
    """Digest what a bank is made from. Retired settings still count, or every stored bank would seem outdated."""
    settings = store.settings.concepts.model_dump() | read_retired(store.path(Item.SETTINGS))
    request = [candidates.source, candidates.phrases and asdict(candidates.phrases), settings]
    return digest([*request, "exact"] if candidates.exact else request)


@stage("Choosing concepts")
def build_bank(workspace: Workspace, task: int, candidates: Candidates) -> Bank:
    store = workspace.store
    earlier = earlier_concepts(store, task)
    evidence = gather_evidence(workspace, task, earlier)
    phrases, source, settings = candidates.phrases, candidates.source, store.settings.concepts
    notices: list[str] = []
    if candidates.exact and phrases:
        concepts = keep_concepts(phrases, source, evidence, settings.picks_per_class)
    else:
        concepts, notices = build_concepts(phrases, source, evidence, settings)
    if source == "file":  # Of a model's or the vocabulary's many phrases, nobody misses one.
        notices = describe_drops(concepts, source, settings) + notices
    bank = Bank(
        source=source,
        origin=candidates.origin,
        concepts=concepts,
        notices=candidates.notices + notices + describe_bare_classes(concepts, evidence.classes),
        replies=candidates.replies,
        request=request_digest(store, candidates),
        earlier=digest(earlier),
        renewals=store.task(task).renewals,
    )
    store.save_bank(task, bank, evidence.centroids)
    for notice in bank.notices:
        log.warning("Task %d: %s", task, notice)
    return bank
