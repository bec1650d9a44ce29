"""The papers' learners take no more photos of a known class, so they learn it again, from all its photos so far."""

from ccbm.errors import DataGoneError
from ccbm.store.store import Store
from ccbm.workflow.steps.relabelling import StandingExamples, require_photos_left
from ccbm.workflow.steps.split import TaskSplit
from ccbm.workflow.steps.workspace import Workspace


def task_span(store: Store, task: int) -> range:
    """Return the fewest tasks up to `task` that have photos of none but their own new classes."""
    catalogue, first = store.catalogue(task), task
    for number in range(task, 0, -1):
        if number >= first:
            first = min([first, *(catalogue.tasks[catalogue.id_of(name)] for name in store.record(number).extended)])
    return range(first, task + 1)


def join_splits(workspace: Workspace, span: range, with_earlier: bool = False) -> TaskSplit:
    """Return the training images of a span as one task's. `with_earlier` adds all before, as known classes."""
    store, last = workspace.store, span[-1]
    numbers = range(1 if with_earlier else span.start, span.stop)
    own, standing = workspace.split(last), StandingExamples(store, last)
    if len(numbers) == 1 and not store.record(last).relabelled:
        return own
    try:
        parts = {number: standing.split(number, workspace.split(number)) for number in numbers}
    except DataGoneError as error:
        raise DataGoneError(
            f"This strategy learns task {last} from the images of tasks {numbers.start} to {last}. {error}"
        ) from error
    classes = [name for number in (*span, *range(numbers.start, span.start)) for name in store.record(number).classes]
    fitting = [example for part in parts.values() for example in part.fitting]
    require_photos_left(sorted(set(classes) - {example.label for example in fitting}))
    has_test = all(parts[number].measured_on == "test" for number in span if parts[number].validation)
    validation = [example for part in parts.values() for example in part.validation]
    return TaskSplit(classes, fitting, validation, [], "test" if has_test else "validation")
