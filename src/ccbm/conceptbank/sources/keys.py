"""Match the keys of a concepts file with the project's classes, and say which match none."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from ccbm.core.names import name_key, plain_name
from ccbm.errors import CcbmError, listing, suggestion

_KEYS_NAMED = 20


def select_classes(
    content: Mapping[str, list[str]], classes: list[str], spellings: Mapping[str, str], source: object
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the phrases of these classes, and notices. `spellings` finds any of the project's classes by name."""
    keys: dict[str, list[str]] = {name: [] for name in classes}
    unmatched = []
    for key in content:
        if (name := spellings.get(key)) is None:
            unmatched.append(key)
        elif name in keys:
            keys[name].append(key)
    selected = {name: [phrase for key in own for phrase in content[key]] for name, own in keys.items()}
    if not any(selected.values()):
        raise CcbmError(
            f"{source} has concepts for {listing(content)}, but for none of {listing(classes)}."
            f"{suggestion(classes[0], content)}"
        )
    notices = []
    lacking = [name for name in classes if not selected[name]]
    if unmatched:
        notices.append(
            f"These keys of {source} match no class: {_describe(unmatched, lacking, set(spellings.values()))}."
        )
    if lacking:
        notices.append(f"{source} has no concepts for {listing(lacking, limit=_KEYS_NAMED)}.")
    if joined := [f"{' and '.join(map(repr, own))} for {name}" for name, own in keys.items() if len(own) > 1]:
        notices.append(f"Several keys of {source} count for one class: {listing(joined, limit=_KEYS_NAMED)}.")
    return selected, notices


def _describe(unmatched: list[str], lacking: list[str], classes: Collection[str]) -> str:
    """Name keys with their nearest classes. Those that resemble a class without concepts are likely slips, and lead."""
    keys, names = ({name_key(plain_name(name)): name for name in sorted(own)} for own in (unmatched, classes))
    slips = (get_close_matches(name_key(plain_name(name)), keys, n=1) for name in lacking[:_KEYS_NAMED])
    ordered = list(dict.fromkeys([*(keys[key] for found in slips for key in found), *unmatched]))
    for position, key in enumerate(ordered[:_KEYS_NAMED]):
        (nearest,) = get_close_matches(name_key(plain_name(key)), names, n=1, cutoff=0)
        ordered[position] = f"{key!r} (nearest: {names[nearest]})"
    return listing(ordered, limit=_KEYS_NAMED)
