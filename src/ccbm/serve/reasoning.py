"""From concept scores to an explained answer, by the head that the file's metadata holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.core.names import phrase_key
from ccbm.errors import CcbmError, suggestion
from ccbm.onnx_io.contract import BASIS_MEANINGS, UNNAMED_OUTPUT, Basis, Metadata
from ccbm.plots.tables import Table, Tabular
from ccbm.serve.maps import ConceptMaps, Where
from ccbm.serve.model import Outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A concept's name to its new score, or to "present" or "absent".
Overrides = Mapping[str, float | str]
LEAST_EVIDENCE = 0.005  # A smaller contribution would be shown as 0.00.
# The words for the part of a logit that no concept carries. reasons.js has the same.
UNNAMED = "unnamed evidence"
UNNAMED_MEANING = "what the model sees that no concept names"
_ROUNDING = 1e-3  # More than float32 loses of a logit.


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
    """An answer without its reasons. It is `explained` if the concepts alone give the same label."""

    label: str
    probability: float
    explained: bool = True


Answer = LabelProbability  # Its released name, which imports and pickles may use.


@dataclass(frozen=True)
class Contrast:
    """Why not `label`. `concepts`, `remainder` and `bias` add up to `margin`, the winner's lead in logits.

    `against` is the evidence that favours `label`, strongest first. `unnamed` is the winner's unnamed evidence less
    that of `label`, and is part of `remainder`.
    """

    label: str
    probability: float
    margin: float
    bias: float
    remainder: float
    concepts: list[Reason]
    against: Sequence[Reason] = ()
    unnamed: float = 0.0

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
    `unnamed` is the label's evidence that no concept names, and is part of `remainder`. `named_label` is what the
    concepts alone would say, and the answer is `explained` if that is `label`.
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
    unnamed: float = 0.0
    named_label: str = ""
    explained: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "named_label", self.named_label or self.label)

    @property
    def supporting(self) -> list[Reason]:
        """The evidence for: those of `concepts` that add to the logit."""
        return [reason for reason in self.concepts if reason.contribution > LEAST_EVIDENCE]

    def caveats(self) -> list[str]:
        """Say in sentences where the reasons fall short of the answer, if they do."""
        sentences = [] if self.supporting else ["No concept speaks for it."]
        return sentences if self.explained else [*sentences, f"The concepts alone would say {self.named_label}."]

    def to_dict(self) -> dict[str, Any]:
        """As `cc predict --json` prints it."""
        return {"path": self.path} | _as_json(self)

    def plot(self) -> "Figure":
        """Draw the reasons' contributions as bars."""
        return self._table().plot()

    def _table(self) -> Table:
        reasons = [*self.concepts, *(reason for reason in reversed(self.against) if reason not in self.concepts)]
        rows: list[tuple[object, ...]] = [(r.describe(), r.contribution, r.score, r.basis) for r in reasons]
        notes = self.caveats()
        notes += [f"Basis {basis}: {BASIS_MEANINGS[basis]}." for basis in dict.fromkeys(r.basis for r in reasons)]
        if self.unnamed:
            rows.append((f"({UNNAMED})", self.unnamed, None, None))
            notes.append(f"{UNNAMED.capitalize()}: {UNNAMED_MEANING}.")
        if self.contrast:
            terms = [(reason.describe(), reason.contribution) for reason in self.contrast.supporting]
            if self.contrast.unnamed > LEAST_EVIDENCE:
                terms.append((UNNAMED, self.contrast.unnamed))
            lead = ", ".join(f"{name} ({value:+.2f})" for name, value in terms)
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
            label = int(outputs["label"])
            probability = float(outputs["probabilities"][label])
            before = LabelProbability(classes[label], probability, self._find_named_label(outputs) == label)
        outputs = self.apply_overrides(outputs)
        scores = outputs["concept_scores"].astype(np.float64)
        logits, probabilities = outputs["logits"].astype(np.float64), outputs["probabilities"]
        unnamed, named_label = outputs[UNNAMED_OUTPUT], self._find_named_label(outputs)
        order = np.argsort(-logits, kind="stable").tolist()
        label, contrast = order[0], None
        if self._gives_contrast:
            rival = order[1] if self._rival in (None, label) else self._rival
            margin, bias = float(logits[label] - logits[rival]), biases[label] - biases[rival]
            differences = self._class_weights(label) - self._class_weights(rival)
            others, ahead, behind = self._rank_reasons(scores, differences, outputs)
            lead = float(unnamed[label]) - float(unnamed[rival])
            probability = float(probabilities[rival])
            contrast = Contrast(classes[rival], probability, margin, bias, others + lead, ahead, behind, lead)
        others, reasons, against = self._rank_reasons(scores, self._class_weights(label), outputs)
        return Prediction(
            path=path,
            label=classes[label],
            probability=float(probabilities[label]),
            unknown=unknown,
            logit=float(logits[label]),
            bias=biases[label],
            remainder=others + float(unnamed[label]),
            concepts=reasons,
            contrast=contrast,
            before=before,
            against=against,
            without_photos=classes[label] in self._without_photos,
            unnamed=float(unnamed[label]),
            named_label=classes[named_label],
            explained=named_label == label,
        )

    def apply_overrides(self, outputs: Outputs) -> Outputs:
        """Return one image's outputs as they are once the overridden scores are set. The unnamed logits stay."""
        if not self._overrides:
            return outputs
        scores = outputs["concept_scores"].astype(np.float64)
        scores[list(self._overrides)] = list(self._overrides.values())
        return outputs | self.outputs(scores, outputs[UNNAMED_OUTPUT])

    def outputs(self, scores: Floats, unnamed: Floats) -> Outputs:
        """Compute what the graph makes of one image's concept scores and unnamed logits."""
        distances = scores - self._means
        rows = zip(self._head.concept_ids, self._head.weights, strict=True)
        logits = np.array([distances[ids] @ weights for ids, weights in rows]) + self._head.biases + unnamed
        powers = np.exp((logits - logits.max()) / self._head.temperature)
        return {
            "concept_scores": scores,
            UNNAMED_OUTPUT: unnamed,
            "logits": logits,
            "probabilities": powers / powers.sum(),
            "label": int(logits.argmax()),
        }

    def _find_named_label(self, outputs: Outputs) -> int:
        """Return the class that the concepts alone would give one image. Of equals it is the first."""
        named = outputs["logits"] - outputs[UNNAMED_OUTPUT]
        if not self._metadata.has_unnamed:
            return int(named.argmax())
        # Subtracting leaves rounding, which would choose at random among classes whose concepts say the same.
        near = np.flatnonzero(named >= named.max() - _ROUNDING).tolist()
        distances = outputs["concept_scores"] - self._means
        exact = [distances @ self._class_weights(label) + self._head.biases[label] for label in near]
        return int(near[np.argmax(exact)])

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
