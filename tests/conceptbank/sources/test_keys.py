import pytest

from ccbm import CcbmError
from ccbm.conceptbank.sources.file import select_classes
from ccbm.core.names import NameIndex


def select(keys, classes, others=()):
    spellings = NameIndex((name, name) for name in [*classes, *others])
    return select_classes({key: [key] for key in keys}, classes, spellings, "a.json")


def test_keys_match_in_any_spelling_and_by_plain_names():
    classes = ["Red_Apple", "001.Grey_Heron", "SaltMarsh", "mute swan", "Q", "q"]
    keys = ["red apple.", "Grey Heron", "salt marsh", "002.Mute_Swan", "Q", "q"]
    assert select([*keys, "pear"], classes, ["Pear"]) == ({c: [key] for c, key in zip(classes, keys, strict=True)}, [])


def test_each_key_without_a_class_is_named_with_the_nearest_and_likely_slips_come_first():
    keys = [*(f"plum {number}" for number in range(30)), "Lemmon", "Kiwi", "kiwi", "002.Crane"]
    selected, (unmatched, lacking, joined) = select(keys, ["Lemon", "Kiwi", "001.Crane"], ["Plum"])
    assert selected == {"Lemon": [], "Kiwi": ["Kiwi", "kiwi"], "001.Crane": []}
    assert "'Lemmon' (nearest: Lemon), '002.Crane' (nearest: 001.Crane), 'plum 0' (nearest: Plum)" in unmatched
    assert "no concepts for Lemon, 001.Crane" in lacking
    assert "'Kiwi' and 'kiwi' for Kiwi" in joined


def test_a_file_for_none_of_the_classes_is_refused():
    with pytest.raises(CcbmError, match="Did you mean 'pear'"):
        select(["pear"], ["pears"])
