"""The names that datasets give to their splits, and to the folders and files that only arrange them."""

import re
from functools import lru_cache
from typing import NamedTuple

from ccbm.core.names import name_key, plain_name
from ccbm.data.examples import SPLIT_SPELLINGS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNLABELED = "unlabeled"
_SPLITS = {word: split for split, words in SPLIT_SPELLINGS.items() for word in words}
_CONTAINERS = _words("images image imgs img photos pictures pics jpg jpeg png data dataset datasets files archive")
_FILLERS = _CONTAINERS | _words("set sets split part partial seg is in all raw list")
_ASIDES = _words(
    "annotation annotations assets attributes depth docs extra figures imagesets labels lists masks meta metadata "
    "papers parts segmentation segmentations splits"
)
_LISTS = _words("metadata labels label classes annotations annotation groundtruth truth gt data dataset split splits")
_JOINED = re.compile(rf"^({'|'.join(_SPLITS)})({'|'.join(sorted(_FILLERS - {'in', 'is'}))}|labels)$")


class SplitName(NamedTuple):
    """The split that a name speaks of, and its other words: `cars_train` has ("train", "cars")."""

    split: str
    rest: str


@lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    """Cut a name into words in lower case, without its numbers: `TrainSet_2017` and `trainset` have the same."""
    words = re.findall(r"[^\W\d_]+", name_key(plain_name(name[:200])))
    return tuple(part for word in words for part in _JOINED.sub(r"\1 \2", word).split())


def parse_split_name(name: str) -> SplitName | None:
    words = name_words(name)
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    if UNLABELED in splits or splits == {"train", "validation"}:  # As in `train_unlabeled` and `train_val`.
        splits &= {UNLABELED} if UNLABELED in splits else {"train"}
    rest = " ".join(word for word in words if word not in _SPLITS and word not in _FILLERS)
    return SplitName(splits.pop(), rest) if len(splits) == 1 else None


def split_in(name: str) -> str:
    """Return the split that a file's name or a cell speaks of, or an empty string."""
    return parsed.split if (parsed := parse_split_name(name)) else ""


def split_named(name: str) -> str:
    """Return the split of a name that says nothing else. A `test tube` may be a class, and has none."""
    return parsed.split if (parsed := parse_split_name(name)) and not parsed.rest else ""


def container_subject(name: str) -> str | None:
    """Return the other words of a name such as `images` or `flower_photos`, or None for any other name."""
    words = name_words(name)
    return " ".join(word for word in words if word not in _FILLERS) if _CONTAINERS.intersection(words) else None


def is_aside(name: str) -> bool:
    """Whether a folder of this name, beside a dataset's images, holds something else."""
    return bool(words := set(name_words(name)) - _FILLERS) and words <= _ASIDES


def is_usual_list_name(name: str) -> bool:
    return bool(split_in(name) or _LISTS.intersection(name_words(name)))
