"""From concept scores to an explained answer, by the head that the file's metadata holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.core.names import phrase_key
from ccbm.errors import CcbmError, suggestion
from ccbm.onnx_io.contract import BASIS_MEANINGS, Basis, Metadata
from ccbm.plots.tables import Table, Tabular
from ccbm.serve.maps import ConceptMaps, Where
from ccbm.serve.model import Outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A concept's name to its new score, or to "present" or "absent".
Overrides = Mapping[str, float | str]
LEAST_EVIDENCE = 0.005  # A smaller contribution would be shown as 0.00.


@dataclass(frozen=True)
class Reason:
    """`contribution` is the concept's weight times its `score`'s distance from the mean over all classes.

    `basis` is what the score was fitted to: the phrase's "words", which nobody has checked, or answers about "classes"
    or about single "photos". `absent` says that the score lies below its mean: the image has little of the concept.
    When maps are asked for, a reason has `where`, or else `no_map` says why not.
    """

    name: str
    score: float
    contribution: float
    basis: Basis = "words"
    absent: bool = False
    where: Where | None = None
    no_map: str | None = None

    def describe(self) -> str:
        """Name the reason for a reader, to whom a bare phrase would claim that the image has it."""
        return f"too little of: {self.name}" if self.absent and self.contribution < 0 else self.name


@dataclass(frozen=True)
class LabelProbability:
    label: str
    probability: float


Answer = LabelProbability  # Its released name, which imports and pickles may use.


@dataclass(frozen=True)
class Contrast:
    """Why not `label`. `concepts`, `remainder` and `bias` add up to `margin`, the winner's lead in logits.

    `against` is the evidence that favours `label`, strongest first.
    """

    label: str
    probability: float
    margin: float
    bias: float
    remainder: float
    concepts: list[Reason]
    against: Sequence[Reason] = ()

    @property
    def supporting(self) -> list[Reason]:
        """The evidence for: those of `concepts` that add to the margin."""
        return [reason for reason in self.concepts if reason.contribution > LEAST_EVIDENCE]


@dataclass(frozen=True)
class Prediction(Tabular):
    """The contributions of `concepts` (largest first), `remainder` and `bias` add up to `logit`.

    `against` has the largest negative contributions, strongest first, whether or not `concepts` reaches down to them.
    `contrast` is there when it was asked for. With overrides, `before` is the answer without them.
    `without_photos` says that the model has seen no photo of the label, and knows it by its name and concepts alone.
    """

    path: str | None
    label: str
    probability: float
    unknown: bool
    logit: float
    bias: float
    remainder: float
    concepts: list[Reason]
    contrast: Contrast | None = None
    before: LabelProbability | None = None
    against: Sequence[Reason] = ()
    without_photos: bool = False

    @property
    def supporting(self) -> list[Reason]:
        """The evidence for: those of `concepts` that add to the logit."""
        return [reason for reason in self.concepts if reason.contribution > LEAST_EVIDENCE]

    def to_dict(self) -> dict[str, Any]:
        """As `cc predict --json` prints it."""
        return {"path": self.path} | _as_json(self)

    def plot(self) -> "Figure":
        """Draw the reasons' contributions as bars."""
        return self._table().plot()

    def _table(self) -> Table:
        reasons = [*self.concepts, *(reason for reason in reversed(self.against) if reason not in self.concepts)]
        rows = [(reason.describe(), reason.contribution, reason.score, reason.basis) for reason in reasons]
        notes = [f"Basis {basis}: {BASIS_MEANINGS[basis]}." for basis in dict.fromkeys(r.basis for r in reasons)]
        if self.contrast:
            lead = ", ".join(f"{reason.describe()} ({reason.contribution:+.2f})" for reason in self.contrast.supporting)
            notes.insert(0, f"Why not {self.contrast.label} ({self.contrast.probability:.1%}): {lead or 'the bias'}.")
        if self.before:
            notes.insert(0, f"Without the overrides: {self.before.label} ({self.before.probability:.1%}).")
        title = f"{self.label} ({self.probability:.1%}){', but unlike any known class' * self.unknown}"
        return Table(title, ["reason", "contribution", "score", "basis"], rows, notes, bars="contribution")


def _as_json(record: Any) -> dict[str, Any]:
    """Turn a dataclass into plain values, without its fields that are None. `asdict` would copy each cell of a map."""
    values: dict[str, Any] = {}
    for name, value in vars(record).items():
        if name in ("concepts", "against"):
            values[name] = [_as_json(reason) for reason in value]
        elif value is not None:
            values[name] = _as_json(value) if is_dataclass(value) else value
    return values | {"where": None} if "no_map" in values else values


class Reasoner:
    """An explainer whose options are checked once, and then applied to any number of images.

    With `maps`, each reason gets its place. The outputs must then come from a run with `where`.
    """

    def __init__(
        self,
        metadata: Metadata,
        top: int,
        overrides: Overrides | None,
        versus: bool | str,
        maps: ConceptMaps | None = None,
    ) -> None:
        if top < 1:
            raise CcbmError(f"--top must be 1 or more, not {top}.")
        self._metadata, self._head, self._top = metadata, metadata.head, top
        self._maps, self.where = maps, maps is not None
        self._overrides = dict(pair for item in (overrides or {}).items() for pair in self._resolve_override(*item))
        self._means = np.array(self._head.concept_means)
        self._without_photos = set(metadata.classes_without_photos)
        self._weight_rows: dict[int, Floats] = {}
        self._gives_contrast = bool(versus) and len(metadata.classes) - len(metadata.retired) > 1
        self._rival = None
        if isinstance(versus, str):
            spellings = metadata.spellings()
            if versus not in spellings:
                raise CcbmError(f"The model has no class {versus!r}.{suggestion(versus, spellings.values())}")
            self._rival = metadata.classes.index(spellings[versus])

    def _resolve_override(self, name: str, value: float | str) -> list[tuple[int, float]]:
        """Return the new score of each row with that name, since a concept may have been learned in several tasks."""
        concepts = self._metadata.concepts
        matches = [index for index, text in enumerate(concepts) if phrase_key(text) == phrase_key(name)]
        if not matches:
            raise CcbmError(f"The model has no concept {name!r}.{suggestion(name, concepts)}")
        if value in ("present", "absent"):
            typical = self._head.present if value == "present" else self._head.absent
            return [(index, typical[index]) for index in matches]
        try:
            if math.isfinite(float(value)) and abs(float(value)) <= 1e6:
                return [(index, float(value)) for index in matches]
        except (TypeError, ValueError):
            pass
        raise CcbmError(f"The score of {name!r} must be a number, present or absent, not {value!r}.")

    def explain(self, outputs: Outputs, path: str | None) -> Prediction:
        """Explain the graph's `outputs` for one image."""
        classes, biases = self._metadata.classes, self._head.biases
        before, unknown = None, bool(outputs["unknown"])
        if self._overrides:
            before = LabelProbability(classes[outputs["label"]], float(outputs["probabilities"][outputs["label"]]))
        outputs = self.apply_overrides(outputs)
        scores = outputs["concept_scores"].astype(np.float64)
        logits, probabilities = outputs["logits"].astype(np.float64), outputs["probabilities"]
        order = np.argsort(-logits, kind="stable").tolist()
        label, contrast = order[0], None
        if self._gives_contrast:
            rival = order[1] if self._rival in (None, label) else self._rival
            margin, bias = float(logits[label] - logits[rival]), biases[label] - biases[rival]
            lead = self._rank_reasons(scores, self._class_weights(label) - self._class_weights(rival), outputs)
            contrast = Contrast(classes[rival], float(probabilities[rival]), margin, bias, *lead)
        remainder, reasons, against = self._rank_reasons(scores, self._class_weights(label), outputs)
        return Prediction(
            path=path,
            label=classes[label],
            probability=float(probabilities[label]),
            unknown=unknown,
            logit=float(logits[label]),
            bias=biases[label],
            remainder=remainder,
            concepts=reasons,
            contrast=contrast,
            before=before,
            against=against,
            without_photos=classes[label] in self._without_photos,
        )

    def apply_overrides(self, outputs: Outputs) -> Outputs:
        """Return one image's outputs as they are once the overridden scores are set."""
        if not self._overrides:
            return outputs
        scores = outputs["concept_scores"].astype(np.float64)
        scores[list(self._overrides)] = list(self._overrides.values())
        return outputs | self.outputs(scores)

    def outputs(self, scores: Floats) -> dict[str, Any]:
        """Compute what the graph makes of one image's concept scores."""
        distances = scores - self._means
        rows = zip(self._head.concept_ids, self._head.weights, strict=True)
        logits = np.array([distances[ids] @ weights for ids, weights in rows]) + self._head.biases
        powers = np.exp((logits - logits.max()) / self._head.temperature)
        label = int(logits.argmax())
        return {"concept_scores": scores, "logits": logits, "probabilities": powers / powers.sum(), "label": label}

    def lead(self, scores: Floats, label: int, rival: int) -> tuple[float, list[Reason]]:
        """What the concepts give `label` beyond what they give `rival`: the remainder, and the top reasons."""
        return self._rank_reasons(scores, self._class_weights(label) - self._class_weights(rival), {})[:2]

    def _class_weights(self, label: int) -> Floats:
        """Return a class's weight for each of the model's concepts."""
        if label not in self._weight_rows:
            self._weight_rows[label] = np.zeros(len(self._means))
            self._weight_rows[label][self._head.concept_ids[label]] = self._head.weights[label]
        return self._weight_rows[label]

    def _rank_reasons(
        self, scores: Floats, weights: Floats, outputs: Outputs
    ) -> tuple[float, list[Reason], list[Reason]]:
        """Return the summed contribution of the concepts beyond the top reasons, those, and the evidence against."""
        distances, used = scores - self._means, np.flatnonzero(weights)
        contributions = weights * distances
        ranked = used[np.argsort(-contributions[used], kind="stable")]
        leading = ranked[: self._top].tolist()
        opposing = ranked[contributions[ranked] < -LEAST_EVIDENCE][::-1][: self._top].tolist()
        reasons = {}
        for index in {*leading, *opposing}:
            absent = bool(distances[index] < 0)
            name = ("NOT " if absent and weights[index] < 0 else "") + self._metadata.concepts[index]
            place = self._maps.locate(outputs, index) if self._maps else None
            where, no_map = (None, place) if isinstance(place, str) else (place, None)
            score, contribution = float(scores[index]), float(contributions[index])
            reasons[index] = Reason(
                name, score, contribution, self._metadata.concept_bases[index], absent, where, no_map
            )
        remainder = float(contributions[ranked[self._top :]].sum())
        return remainder, [reasons[index] for index in leading], [reasons[index] for index in opposing]
