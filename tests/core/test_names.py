import pytest

from ccbm.core.names import plain_name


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
