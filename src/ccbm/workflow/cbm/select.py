"""Give LG-CBM its concepts. It obeys none of the bank's filters, and selects from every candidate."""

import time
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from ccbm.cbm.edits import apply_edits, ban_mask
from ccbm.cbm.layers import all_concepts
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.training_task import TrainingTask
from ccbm.conceptbank.bank import candidate_owners
from ccbm.core.arrays import Floats, class_means, unit_length
from ccbm.core.files import digest, digest_bytes, write_json
from ccbm.store import Store
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.embedders import Embedders

_NAME_TEMPLATE = "A photo of a {}"


class _Selection(BaseModel):
    chosen: list[int]
    seconds: float


def _embedded(models: Embedders, template: str, phrases: list[str]) -> dict[str, Floats]:
    filled = [template.replace("{}", phrase) for phrase in phrases]
    return dict(zip(phrases, models.texts(filled), strict=True)) if phrases else {}


def embed_all(store: Store, models: Embedders) -> None:
    """Bring every text that LG-CBM will ask for into the cache."""
    for task in store.tasks():
        _embedded(models, store.settings.lg_cbm.template, list(candidate_owners(require_bank(store, task))))
        _embedded(models, _NAME_TEMPLATE, store.task(task).classes)


def with_selection(
    store: Store, models: Embedders, task: int, lesson: TrainingTask, earlier: ConceptModel | None
) -> tuple[TrainingTask, float]:
    """The lesson with the selected concepts, and the seconds that selecting them took, now or when it was cached."""
    classes, rules, template = list(lesson.owned), lesson.rules, store.settings.lg_cbm.template
    pool = candidate_owners(require_bank(store, task))
    allowed = ~ban_mask(classes, list(pool), rules.edits)
    phrases = [text for text, own in zip(pool, allowed.T, strict=True) if own.any()] or all_concepts(lesson.owned)
    texts = np.stack(list(_embedded(models, template, phrases).values()))
    selection = _select(store, models, lesson, texts)

    means = class_means(unit_length(lesson.fitting.encoded), lesson.fitting.labels, len(classes))
    own: dict[str, list[str]] = {name: [] for name in classes}
    for index in selection.chosen:
        # No class proposed a phrase of a plain list, so it goes to the one that shows it most.
        for name in pool.get(phrases[index]) or [classes[(means @ texts[index]).argmax()]]:
            own[name].append(phrases[index])
    own = apply_edits(own, rules.edits).owned
    old_concepts, old_classes = (earlier.bottleneck.concepts, earlier.head.classes) if earlier else ([], [])
    rules = replace(rules, texts=_embedded(models, template, [*old_concepts, *all_concepts(own)]))
    names = _embedded(models, _NAME_TEMPLATE, old_classes)
    return replace(lesson, owned=own, rules=rules, names=names), selection.seconds


def _select(store: Store, models: Embedders, lesson: TrainingTask, texts: Floats) -> _Selection:
    """Cached, since it takes longer than the learning, and every variant of LG-CBM makes the same one."""
    images, epochs, seed = lesson.fitting, store.settings.lg_cbm.selection_epochs, lesson.rules.seed
    count = lesson.rules.concepts_per_class * len(lesson.owned)
    arrays = [digest_bytes(array.tobytes()) for array in (images.encoded, images.labels, texts)]
    path = store.cache / "selections" / f"{digest([arrays, count, epochs, seed])}.json"
    try:
        return _Selection.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        from ccbm.cbm.strategies.papers.selection import select

    start = time.perf_counter()
    chosen = select(images, texts, count, epochs, seed, models.on_progress)
    selection = _Selection(chosen=chosen, seconds=time.perf_counter() - start)
    write_json(path, selection.model_dump(), indent=None)
    return selection
