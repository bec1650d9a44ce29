"""How far a model's reasons can be trusted, measured on the held-out images of all its classes."""

from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.edits import all_concepts
from ccbm.cbm.evaluation import baselines, metrics
from ccbm.cbm.evaluation.metrics import Truth, judge_reasons
from ccbm.cbm.model import Bottleneck, ConceptModel
from ccbm.cbm.novelty import UnknownSetting, try_shares
from ccbm.cbm.statistics import ClassMemory
from ccbm.cbm.strategies import strategy_named
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, as_words
from ccbm.conceptbank.answers.file import AnswersFile
from ccbm.conceptbank.filters import Closeness, reject_class_names
from ccbm.conceptbank.sources.vocabulary import reference_phrases
from ccbm.core.arrays import Floats, Integers, unit_length
from ccbm.core.names import plain_name
from ccbm.core.progress import track_progress
from ccbm.errors import CcbmError
from ccbm.onnx_io.contract import Basis
from ccbm.plots.tables import Table, Tabular
from ccbm.store.records import ModelRecord
from ccbm.workflow.cbm.look_alikes import LookAlikes, UnnamedPair, name_look_alikes, name_unnamed_pairs
from ccbm.workflow.cbm.measure import held_out_images, join_tasks
from ccbm.workflow.cbm.training_data import embed_prompts
from ccbm.workflow.cbm.truth import read_judge
from ccbm.workflow.steps.answers import current_answers
from ccbm.workflow.steps.ownership import bank_ownership
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.status import require_model
from ccbm.workflow.steps.workspace import Workspace

LOW_FIDELITY = 0.9
_FEWEST_IMAGES = 3


@dataclass(frozen=True)
class ConceptAudit:
    """One concept's fidelity. `within_class_fidelity` is None where no class has several held-out images."""

    concept: str
    classes: list[str]
    fidelity: float
    within_class_fidelity: float | None
    flags: list[str]
    basis: Basis = "words"


@dataclass(frozen=True)
class Baseline:
    """A classifier to compare with. A control has a mean `fidelity` to the words or directions that it was given."""

    accuracy: float
    method: str
    fidelity: float | None = None


@dataclass(frozen=True)
class Audit(Tabular):
    """The audit of one task's model, in percent. `concepts` are those in use, least faithful first.

    The concepts alone are right on `named_accuracy` of the images, and give the model's label on `explained`.
    The model was taught so many `answers`. `truth` is there if answers were given to judge it by.
    `unknown` shows what the project's `[unknown] share`, and others, would do.
    """

    task: int
    images: int
    measured_on: list[str]
    accuracy: float
    named_accuracy: float
    explained: float
    top_five_agreement: float
    calibration_error: float
    marked_unknown: float
    fidelity: float | None
    within_class_fidelity: float | None
    faithful_share: float | None
    concepts_per_class: dict[str, int]
    baselines: dict[str, Baseline]
    concepts: list[ConceptAudit]
    answers: int = 0
    truth: Truth | None = None
    look_alikes: list[LookAlikes] = field(default_factory=list)
    unknown: list[UnknownSetting] = field(default_factory=list)
    unnamed_pairs: list[UnnamedPair] = field(default_factory=list)

    def _table(self) -> Table:
        compared = (f"{name.replace('_', ' ')} {baseline.accuracy:.1f}%" for name, baseline in self.baselines.items())
        notes = [
            f"Accuracy {self.accuracy:.1f}%, beside {', '.join(compared)}.",
            f"The concepts alone get {self.named_accuracy:.1f}%, and give {self.explained:.1f}% of the model's labels.",
            "Fidelity only says that a score follows the encoder, which can be wrong.",
            f"Of the top three reasons, {self.truth.true:.1f}% are true and {self.truth.false:.1f}% false."
            if self.truth
            else "No answers have judged these reasons. Give some as truth=.",
        ]
        columns = ["concept", "fidelity", "within_class_fidelity", "basis", "classes", "flags"]
        rows = [[getattr(concept, column) for column in columns] for concept in self.concepts]
        title = f"The concepts of task {self.task}'s model, least faithful first, on {self.images} images"
        return Table(title, columns, rows, notes, bars="fidelity")


def audit(workspace: Workspace, task: int | None, quick: bool, truth_file: AnswersFile | None = None) -> Audit:
    store, embedders = workspace.store, workspace.embedders
    task, record = require_model(store, task)
    images = held_out_images(store, task)
    if len(images) < _FEWEST_IMAGES:
        raise CcbmError(
            f"An audit needs {_FEWEST_IMAGES} held-out images or more, and there are {len(images)}. "
            "Run: cc tasks add DATA --test TEST_DATA"
        )
    checkpoint = store.checkpoint(task, record)
    model = checkpoint.model.marking(store.settings.unknown.share)
    head = model.head
    truth = judge_reasons(model, images.features, read_judge(store, task, truth_file)) if truth_file else None
    logits, named_labels = model.logits(images.features), model.named.labels(images.features)
    concepts = _audit_concepts(workspace, model, images)
    within = [concept.within_class_fidelity for concept in concepts if concept.within_class_fidelity is not None]
    names = embedders.texts([plain_name(name) for name in head.classes])
    zero_shot = _accuracy((unit_length(images.encoded) @ names.T).argmax(axis=1), images)
    compared = {"zero_shot": Baseline(zero_shot, "the encoder on the bare class names")}
    if not quick:
        compared["linear_probe"] = _fit_linear_probe(workspace, task, record, checkpoint.memory, images)
        compared |= learn_controls(workspace, task)
    return Audit(
        task=task,
        images=len(images),
        measured_on=list(record.measured_on),
        accuracy=_accuracy(logits.argmax(axis=1), images),
        named_accuracy=_accuracy(named_labels, images),
        explained=100 * float((named_labels == logits.argmax(axis=1)).mean()),
        top_five_agreement=metrics.top_agreement(model, images.features, 5),
        calibration_error=metrics.calibration_error(np.exp(log_softmax(logits / model.temperature)), images.labels),
        marked_unknown=100 * float((model.novelty.familiarity(images.features) < model.novelty.threshold).mean()),
        fidelity=fmean(concept.fidelity for concept in concepts) if concepts else None,
        within_class_fidelity=fmean(within) if within else None,
        faithful_share=metrics.percent(sum(concept.fidelity >= LOW_FIDELITY for concept in concepts), len(concepts)),
        concepts_per_class=dict(zip(head.classes, np.count_nonzero(head.weights, axis=1).tolist(), strict=True)),
        baselines=compared,
        concepts=concepts,
        answers=len(current_answers(store, task)),
        truth=truth,
        look_alikes=name_look_alikes(checkpoint, images),
        unnamed_pairs=name_unnamed_pairs(checkpoint),
        unknown=try_shares(model.novelty, images, store.settings.unknown.share),
    )


def _accuracy(labels: Integers, images: EmbeddedImages) -> float:
    return 100 * float((labels == images.labels).mean())


def _audit_concepts(workspace: Workspace, model: ConceptModel, images: EmbeddedImages) -> list[ConceptAudit]:
    store, embedders, classes = workspace.store, workspace.embedders, model.head.classes
    used = np.flatnonzero(model.head.weights.any(axis=0)).tolist()
    if not used:
        return []
    texts, weights = [model.bottleneck.concepts[i] for i in used], model.head.weights[:, used]
    scores = model.bottleneck.scores(images.features)[:, used]
    activations = unit_length(images.encoded) @ embedders.texts(texts).T
    overall = metrics.fidelity(scores, activations).tolist()
    within: list[float | None] = [None] * len(texts)
    if len(images) - len(np.unique(images.labels)) >= _FEWEST_IMAGES:
        within = metrics.within_class_fidelity(scores, activations, images.labels).tolist()
    closeness = Closeness(embedders.texts, embedders.sentences, reference_phrases())
    named = reject_class_names(texts, classes, closeness, store.settings.concepts.class_similarity)
    audits, bases = [], [model.bottleneck.basis(i) for i in used]
    for index, text in enumerate(texts):
        flags = [named[text]] if text in named else []
        if bases[index] == "words" and overall[index] < LOW_FIDELITY:  # A taught row is meant to leave the encoder.
            flags.append(f"fidelity below {LOW_FIDELITY}")
        users = [classes[label] for label in np.flatnonzero(weights[:, index])]
        audits.append(ConceptAudit(text, users, overall[index], within[index], flags, bases[index]))
    return sorted(audits, key=lambda concept: concept.fidelity)


def learn_controls(workspace: Workspace, task: int) -> dict[str, Baseline]:
    """Fit the named part alone, on concepts that mean nothing. An unnamed part would make up for any."""
    store, record = workspace.store, require_model(workspace.store, task)[1]
    if not (strategy := strategy_named(record.strategy, store.settings)).refits_from_statistics:
        return {}
    banked, memory = bank_ownership(store, task), store.checkpoint(task, record).memory
    images = held_out_images(store, task)
    owned = {name: banked[name] for name in store.catalogue(task).classes}
    options = FitOptions({}, [], record.concepts_per_class, record.seed, unnamed=False)
    options = embed_prompts(workspace.embedders, options, all_concepts(owned))
    swapped = baselines.swap_concepts(owned, record.seed)
    controls = {
        "random_directions": (owned, baselines.random_directions(options), "random directions in place of the words"),
        "swapped_concepts": (swapped, options, "each class given another's concepts"),
    }
    results = {}
    with track_progress(workspace.on_progress, "Learning controls", len(controls), "fits") as advance:
        for name, (ownership, control_options, method) in controls.items():
            control = strategy.fit(memory, None, as_words(ownership), control_options)
            accuracy, rows = _accuracy(control.labels(images.features), images), control.bottleneck
            fidelity = _mean_fidelity(rows, control_options.texts, images) if rows.concepts else None
            results[name] = Baseline(accuracy, f"concepts alone, {method}", fidelity)
            advance()
    return results


def _mean_fidelity(bottleneck: Bottleneck, texts: dict[str, Floats], images: EmbeddedImages) -> float:
    activations = unit_length(images.encoded) @ np.stack([texts[text] for text in bottleneck.concepts]).T
    return float(metrics.fidelity(bottleneck.scores(images.features), activations).mean())


def _fit_linear_probe(
    workspace: Workspace, task: int, record: ModelRecord, memory: ClassMemory, images: EmbeddedImages
) -> Baseline:
    """Fit on the images that the model learned from while all are cached, and otherwise on their statistics."""
    store, embedders = workspace.store, workspace.embedders
    fitting, validation, standing = {}, {}, StandingExamples(store, task)
    for number, measured_on in enumerate(record.measured_on, start=1):
        split = replace(standing.split(number), measured_on=measured_on)
        if store.task(number).lost_images or any(
            embedder.missing(split.training) for embedder in embedders.image_embedders
        ):
            samples = baselines.sample_images(memory, record.seed)
            labels = baselines.linear_probe(samples, samples[:0], images.features)
            return Baseline(_accuracy(labels, images), "logistic regression on samples from the stored statistics")
        if split.final:
            final = embedders.load(split.final, split.classes)
            fitting[number], validation[number] = final[: len(split.fitting)], final[len(split.fitting) :]
    all_fitting, all_validation = (join_tasks(store, task, parts) for parts in (fitting, validation))
    labels = baselines.linear_probe(all_fitting, all_validation, images.features)
    return Baseline(_accuracy(labels, images), "logistic regression on all training images at once")
