"""Hypothesis strategies for files that nobody meant to write, and what every reader must do with them."""

from hypothesis import strategies as st

from ccbm.errors import CcbmError

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
# Names that tidying leaves as they are, with the marks that the formats must quote.
NAMES = st.lists(st.text("abcéß苹я,;\"'#&*:[]{}\\", min_size=1, max_size=4), min_size=1, max_size=2).map(
    lambda words: f"q{' '.join(words)}q"
)


@st.composite
def damaged(draw, content):
    """The bytes with a few runs replaced, put in or left out."""
    data = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start, patch = draw(st.integers(0, len(data))), draw(st.binary(max_size=4))
        data[start : start + draw(st.sampled_from([len(patch), len(patch), 0, 3]))] = patch
    return bytes(data)


def jumbled(*pieces):
    """Any bytes, or a format's own pieces in any order."""
    return st.binary(max_size=40) | st.lists(st.sampled_from(pieces), max_size=20).map(
        lambda own: "".join(own).encode()
    )


def assert_read_or_refused(read, path):
    """A reader gives a result, or a `CcbmError` that names the file. Any other error fails the test."""
    try:
        read(path)
    except CcbmError as error:
        message = str(error)
    else:
        return
    assert path.name in message
