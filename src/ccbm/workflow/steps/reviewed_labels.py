"""A review moves no file, so the data goes on giving a corrected photo its former label."""

import logging

from ccbm.data.examples import Example
from ccbm.errors import listing
from ccbm.store.decisions import DecisionStore
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store

log = logging.getLogger(__name__)


def drop_former_labels(store: Store, incoming: TaskExamples) -> TaskExamples:
    """Leave out the training examples whose labels a review has corrected, lest they undo the corrections."""
    decisions, catalogue = DecisionStore(store), store.catalogue()
    pending = {decision.id for decision in decisions.pending()}
    photos = (p for d in decisions.log().decisions if d.action == "label" and d.id not in pending for p in d.photos)
    former = {
        (photo.key, catalogue.id_of(photo.former)) for photo in photos if photo.former and photo.former in catalogue
    }
    keys = {key for key, _ in former}

    def is_former(example: Example) -> bool:
        return (
            example.key in keys
            and example.label in catalogue
            and (example.key, catalogue.id_of(example.label)) in former
        )

    if not (dropped := set(filter(is_former, incoming.training))):
        return incoming
    places = listing(sorted(example.location for example in dropped), limit=3)
    log.warning("These photos keep the labels that a review gave them: %s.", places)
    return TaskExamples([example for example in incoming.training if example not in dropped], incoming.test)
