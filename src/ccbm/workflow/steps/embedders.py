"""A project's pretrained models, each held at the revision that it had on first use."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from ccbm.cbm.training_task import EmbeddedImages
from ccbm.conceptbank.sources.vocabulary import reference_phrases
from ccbm.core.files import user_cache
from ccbm.core.progress import OnProgress
from ccbm.data.examples import Example
from ccbm.embedding.encoders import Backbone, Encoder, PinnedModel, SentenceEncoder, open_encoder
from ccbm.embedding.images import ImageEmbedder
from ccbm.embedding.texts import TextEmbedder
from ccbm.errors import CcbmError
from ccbm.store.store import SETTINGS_FILE, Store

_Model = TypeVar("_Model", bound=PinnedModel)


class Embedders:
    def __init__(self, store: Store, on_progress: OnProgress) -> None:
        self._store = store
        self.on_progress = on_progress

    def _pinned(self, kind: Callable[[str, str | None], _Model], name: str) -> _Model:
        settings, learned = self._store.settings, self._store.model(1) or self._store.network(1)
        if learned and (learned.encoder, learned.backbone) != (settings.encoder, settings.backbone):
            raise CcbmError(
                f"This project learned with the encoder {learned.encoder} "
                f"and the backbone {learned.backbone or '(none)'}, "
                f"but {SETTINGS_FILE} now names others. Put them back, or start a new project: cc init"
            )
        model = kind(name, self._store.revisions().get(name))
        self._store.pin(name, model.revision)
        return model

    @cached_property
    def encoder(self) -> Encoder:
        return self._pinned(open_encoder, self._store.settings.encoder)

    @cached_property
    def backbone(self) -> Encoder:
        """The model whose features the concept rows read: the encoder, unless another was chosen."""
        name = self._store.settings.backbone
        return self._pinned(Backbone, name) if name else self.encoder

    @cached_property
    def texts(self) -> TextEmbedder:
        return TextEmbedder(self.encoder, user_cache(), self.on_progress)

    @cached_property
    def sentences(self) -> TextEmbedder:
        model = self._pinned(SentenceEncoder, self._store.settings.concepts.sentence_model)
        return TextEmbedder(model, user_cache(), self.on_progress)

    @cached_property
    def images(self) -> list[ImageEmbedder]:
        """The encoder's, then the separate backbone's if there is one."""
        cache, report = self._store.cache, self.on_progress
        own = ImageEmbedder(self.encoder, cache, report, lambda: self.texts(reference_phrases()[:1]).shape[1])
        return [own] if self.backbone is self.encoder else [own, ImageEmbedder(self.backbone, cache, report)]

    def embedded(self, examples: Sequence[Example], classes: list[str]) -> EmbeddedImages:
        """Cached examples, as arrays."""
        ids = {name: index for index, name in enumerate(classes)}
        labels = np.array([ids[example.label] for example in examples], dtype=np.int64)
        embeddings = self.images[0](examples) if len(self.images) > 1 else None
        return EmbeddedImages(self.images[-1](examples), labels, embeddings)
