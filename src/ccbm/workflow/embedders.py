"""A project's pretrained models, each held at the revision that it had on first use."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from ccbm.cbm.training_task import EmbeddedImages
from ccbm.conceptbank.sources.vocabulary import reference_phrases
from ccbm.core.files import user_cache
from ccbm.core.parallel import Cluster
from ccbm.core.progress import OnProgress
from ccbm.data.examples import Example
from ccbm.embedding.encoders import Backbone, Encoder, PinnedModel, SentenceEncoder, open_encoder
from ccbm.embedding.images import FillResult, ImageEmbedder
from ccbm.embedding.texts import TextEmbedder
from ccbm.errors import CcbmError
from ccbm.store.layout import Item
from ccbm.store.store import Store

_Model = TypeVar("_Model", bound=PinnedModel)


class Embedders:
    def __init__(self, store: Store, on_progress: OnProgress) -> None:
        self._store = store
        self._on_progress = on_progress

    def _open_pinned(self, open_model: Callable[[str, str | None], _Model], name: str) -> _Model:
        settings = self._store.settings
        learned = self._store.model(1) or self._store.network(1)
        if learned and (learned.encoder, learned.backbone) != (settings.encoder, settings.backbone):
            raise CcbmError(
                f"This project learned with the encoder {learned.encoder} "
                f"and the backbone {learned.backbone or '(none)'}, "
                f"but {Item.SETTINGS.pattern} now names others. Put them back, or start a new project: cc init"
            )
        model = open_model(name, self._store.revisions().get(name))
        self._store.pin(name, model.revision)
        return model

    @cached_property
    def encoder(self) -> Encoder:
        return self._open_pinned(open_encoder, self._store.settings.encoder)

    @cached_property
    def backbone(self) -> Encoder:
        """The model whose features the concept rows read: the encoder, unless another was chosen."""
        name = self._store.settings.backbone
        return self._open_pinned(Backbone, name) if name else self.encoder

    @cached_property
    def texts(self) -> TextEmbedder:
        return TextEmbedder(self.encoder, user_cache(), self._on_progress)

    @cached_property
    def sentences(self) -> TextEmbedder:
        model = self._open_pinned(SentenceEncoder, self._store.settings.concepts.sentence_model)
        return TextEmbedder(model, user_cache(), self._on_progress)

    @property
    def _is_int8(self) -> bool:
        return self._store.settings.cache.precision == "int8"

    @cached_property
    def images(self) -> ImageEmbedder:
        """The encoder's embeddings of images, which can be compared with `texts`."""
        return ImageEmbedder(
            self.encoder,
            self._store.path(Item.IMAGE_CACHE),
            self._on_progress,
            lambda: self.texts(reference_phrases()[:1]).shape[1],
            self._store.path(Item.PATCH_CACHE),
            self._is_int8,
        )

    @cached_property
    def features(self) -> ImageEmbedder:
        """The backbone's embeddings of images. Without a separate backbone, this is `images`."""
        if self.backbone is self.encoder:
            return self.images
        return ImageEmbedder(self.backbone, self._store.path(Item.IMAGE_CACHE), self._on_progress, int8=self._is_int8)

    @property
    def image_embedders(self) -> list[ImageEmbedder]:
        """Each embedder whose cache a task's images must be in."""
        return list(dict.fromkeys([self.images, self.features]))

    def fill(
        self, examples: list[Example], sample: Sequence[Example] = (), cluster: Cluster | None = None
    ) -> FillResult:
        """Cache the examples' vectors from the encoder and any backbone, and the patches of the `sample`."""
        total = FillResult()
        for embedder in self.image_embedders:
            usable = [example for example in examples if example.key not in total.problems]
            fill = embedder.fill(usable, cluster, sample)
            total.encoded |= fill.encoded
            total.imported |= fill.imported
            total.problems |= fill.problems
        return total

    def missing(self, examples: list[Example]) -> list[Example]:
        """List the examples that some cache lacks."""
        return list(dict.fromkeys(e for embedder in self.image_embedders for e in embedder.missing(examples)))

    def load(self, examples: Sequence[Example], classes: list[str]) -> EmbeddedImages:
        """Load cached examples as arrays, with labels that count along `classes`."""
        ids = {name: index for index, name in enumerate(classes)}
        labels = np.array([ids[example.label] for example in examples], dtype=np.int64)
        embeddings = None if self.features is self.images else self.images(examples)
        return EmbeddedImages(self.features(examples), labels, embeddings)
