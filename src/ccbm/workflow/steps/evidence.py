"""Gather what the choice of a task's concepts rests on."""

import numpy as np

from ccbm.cbm.priors import predict_missing_means
from ccbm.cbm.statistics import update_memory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.conceptbank.evidence import Embed, Evidence
from ccbm.core.arrays import Floats
from ccbm.core.names import plain_name
from ccbm.embedding.patches import choose_patch_photos
from ccbm.workflow.steps.workspace import Workspace


def gather_evidence(workspace: Workspace, task: int, earlier_concepts: list[str]) -> Evidence:
    store, embedders = workspace.store, workspace.embedders
    classes = store.task(task).classes
    # A predicted centroid is no guide to what photos look like.
    photographed = [n for n in range(1, task) if store.task(n).classes and not store.task(n).by_name]
    earlier_centroids = [store.centroids(number) for number in photographed]
    catalogue = store.catalogue(task - 1)
    earlier_names = [catalogue.current(name) for number in photographed for name in store.task(number).classes]
    if store.task(task).by_name:
        images, load_patches = _imagine_images(embedders.texts, classes, earlier_names, earlier_centroids), None
    else:
        training = workspace.split(task).training
        images = embedders.load([example for example in training if example.label in classes], classes)
        load_patches = embedders.images.patch_loader(choose_patch_photos(training, classes))
    return Evidence(
        classes=classes,
        labels=images.labels,
        embeddings=images.encoded,
        features=None if images.embeddings is None else images.features,
        load_patches=load_patches,
        embed_text=embedders.texts,
        embed_sentence=embedders.sentences,
        cut_short=embedders.texts.cut_short,
        earlier_classes=catalogue.classes,
        earlier_concepts=earlier_concepts,
        earlier_centroids=earlier_centroids,
        banned=[edit.concept for edit in store.edits() if edit.class_name is None],
    )


def _imagine_images(embed: Embed, classes: list[str], earlier: list[str], centroids: list[Floats]) -> EmbeddedImages:
    """Stand one embedding in for each class: the mean that its name predicts, or with no `earlier` class the name."""
    names, labels = embed([plain_name(name) for name in [*earlier, *classes]]), np.arange(len(classes))
    if not earlier:
        return EmbeddedImages(names, labels)
    memory = update_memory(None, EmbeddedImages(np.concatenate(centroids), np.arange(len(earlier))), len(names))
    return EmbeddedImages(predict_missing_means(memory, names[:, None]).means[len(earlier) :], labels)
