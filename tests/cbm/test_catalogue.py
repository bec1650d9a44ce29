from ccbm.cbm.catalogue import Catalogue, CatalogueChange


def test_stored_classes_whose_names_match_keep_their_ids():
    catalogue, names = Catalogue(), ["SaltMarsh", "salt marsh", "001.Crane", "Crane", "Q", "q"]
    catalogue.add(1, names)
    assert catalogue.labels(names).tolist() == list(range(6))
    catalogue.apply(2, CatalogueChange(action="rename", classes=["Q"], name="Capital"))
    catalogue.apply(3, CatalogueChange(action="merge", classes=["Crane", "001.Crane"], name="Crane"))
    assert [catalogue.id_of(name) for name in [*names, "capital"]] == [0, 1, 3, 3, 4, 5, 4]
    assert catalogue.former_names() == {"001.Crane": "Crane", "Q": "Capital"}
    assert [catalogue.spellings()[name] for name in ("capital", "001.Crane")] == ["Q", "001.Crane"]
