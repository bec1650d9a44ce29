"""Judge the reasons for a project's held-out images by a file of answers."""

import logging

from ccbm.cbm.evaluation.metrics import Judge
from ccbm.conceptbank.answers.file import AnswersFile, read_answers_file
from ccbm.core.names import phrase_key
from ccbm.errors import CcbmError, listing
from ccbm.store.store import Store
from ccbm.workflow.steps.answers import current_answers
from ccbm.workflow.steps.photo_index import PhotoIndex
from ccbm.workflow.steps.relabelling import StandingExamples

log = logging.getLogger(__name__)


def read_judge(store: Store, task: int, file: AnswersFile) -> Judge:
    """Make a judge for the held-out images up to `task`, in their order, without those of retired classes.

    An answer about the photo comes before one about its real class. The file may be about other data too.
    """
    catalogue, path = store.catalogue(), file.path
    rows = read_answers_file(path, file.all_yes)
    index = PhotoIndex(store) if any(row.path for row in rows) else None
    answers: dict[tuple[int | str, str], bool] = {}  # By a class's id or a photo's digest.
    subjects: dict[tuple[str | None, str | None], int | str | None] = {}
    for row in rows:
        if (written := (row.class_name, row.path)) not in subjects:
            if index and row.path:
                photo = index.find(row.path, path.parent, row.place)
                subjects[written] = photo.example.key if photo else None
            else:
                subjects[written] = catalogue.id_of(name) if (name := row.class_name or "") in catalogue else None
        if (subject := subjects[written]) is not None:
            answers[subject, phrase_key(row.concept)] = row.yes
    unknown = [photo_path or name for (name, photo_path), subject in subjects.items() if subject is None]
    images = _held_out_subjects(store, task)
    if {subject for subject, _ in answers}.isdisjoint(subject for image in images for subject in image):
        raise CcbmError(f"{path} has no answer about a held-out image or its class, so it can judge no reason.")
    if unknown:
        log.warning("Passing over the answers about classes or photos that the project lacks: %s.", listing(unknown))
    taught = {
        (answer.photo or catalogue.id_of(answer.class_name), phrase_key(answer.concept))
        for answer in current_answers(store, task)
    }

    def judge(image: int, concept: str) -> tuple[bool, bool] | None:
        questions = ((subject, phrase_key(concept)) for subject in images[image])
        return next(((answers[question], question in taught) for question in questions if question in answers), None)

    return judge


def _held_out_subjects(store: Store, task: int) -> list[tuple[str, int]]:
    """List each held-out image's digest and its class's id."""
    catalogue, then, subjects = store.catalogue(), store.catalogue(task), []
    standing = StandingExamples(store, task)
    for number in range(1, task + 1):
        (images, keys), classes = standing.held_out(number), store.task(number).image_classes
        ids = [None if then.is_retired(name) else catalogue.id_of(name) for name in classes]
        subjects += [
            (key, class_id) for key, i in zip(keys, images.labels, strict=True) if (class_id := ids[i]) is not None
        ]
    return subjects
