import pytest

from ccbm.core.names import NameIndex, plain_name


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("001.Grey_Heron", "Grey Heron"),
        ("3. Sea bass", "Sea bass"),
        ("07_ok-sign", "ok sign"),
        ("0 - zero", "zero"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("SaltMarsh", "Salt Marsh"),
        ("12.HerbaceousVegetation", "Herbaceous Vegetation"),
        ("USBCable", "USB Cable"),
        ("GrüneÄpfel", "Grüne Äpfel"),
        ("Apple___Black_rot", "Apple Black rot"),
        ("7-Up", "7 Up"),
    ],
)
def test_a_plain_name_has_no_serial_number_and_no_joined_words(name, plain):
    assert plain_name(name) == plain


@pytest.mark.parametrize("name", ["iPhone", "McIntosh", "DVDs", "PlayStation 5", "50 cent", "1.5 litre", "007", "-"])
def test_a_name_that_is_plain_stays_as_it_is(name):
    assert plain_name(name) == name


def test_a_name_is_found_under_any_spelling_that_fits_only_it():
    names = ["Q", "q", "Red-Apple", "001.Grey_Heron", "SaltMarsh", "002.Crane", "003.Crane", "1-10"]
    index = NameIndex((name, name) for name in names)
    spellings = ["Q", " q", "07_red apple.", "grey heron", "salt marsh", "002.crane"]
    assert [index[name] for name in spellings] == names[:6]
    assert not any(name in index for name in ("Q.", "crane", "004.Grey_Heron", "110"))
    index["Grey Heron"] = "another"
    assert index["grey heron"] == "another"
