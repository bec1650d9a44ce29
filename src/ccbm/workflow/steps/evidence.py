"""Gather what the choice of a task's concepts rests on."""

from ccbm.conceptbank.evidence import Evidence
from ccbm.embedding.patches import choose_patch_photos
from ccbm.workflow.steps.workspace import Workspace


def gather_evidence(workspace: Workspace, task: int, earlier_concepts: list[str]) -> Evidence:
    store, embedders = workspace.store, workspace.embedders
    classes = store.task(task).classes
    images = embedders.load([e for e in workspace.split(task).training if e.label in classes], classes)
    return Evidence(
        classes=classes,
        labels=images.labels,
        embeddings=images.encoded,
        features=None if images.embeddings is None else images.features,
        load_patches=embedders.images.patch_loader(choose_patch_photos(workspace.split(task).training, classes)),
        embed_text=embedders.texts,
        embed_sentence=embedders.sentences,
        cut_short=embedders.texts.cut_short,
        earlier_classes=store.catalogue(task - 1).classes,
        earlier_concepts=earlier_concepts,
        earlier_centroids=[store.centroids(number) for number in range(1, task) if store.task(number).classes],
        banned=[edit.concept for edit in store.edits() if edit.class_name is None],
    )
