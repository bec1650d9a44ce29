"""The files that the released manuals name, drawn small."""

import json
import re
import shutil

import numpy as np

import ccbm
from tests.support.photos import photo

LOOKS = {"Lemon": "sun", "Lime": "fern", "Milk": "snow", "Plum": "plum", "Tomato": "cherry", "Water": "lake"}
CONCEPTS = {
    "Lemon": ["yellow peel", "small oval sticker"],
    "Lime": ["green peel", "pile of green apples", "pointed ends"],
    "Milk": ["a carton", "a white cap"],
    "Plum": ["purple skin", "a groove"],
    "Tomato": ["red skin", "a stalk"],
    "Water": ["a bottle", "a blue label"],
    "Blood orange": ["red flesh"],
    "Kumquat": ["thin orange peel"],
}


def write_class(folder, look, count, seed):
    folder.mkdir(parents=True)
    for index in range(count):
        photo(look, f"{seed}{index}").save(folder / f"{index}.png")


def write_products(folder, names, count):
    for name in names:
        write_class(folder / name, LOOKS[name], count, folder.name)


def relax_filters(project):
    """Let every phrase pass. A random encoder sees nothing in words, so it cannot judge them."""
    settings = project / "ccbm.toml"
    settings.write_text(re.sub(r"(similarity) = .*", r"\1 = 0.999", settings.read_text()).replace("= 0.25", "= 0.0"))


def write_inputs(root, encoder):
    """Write the photos, the concepts and the other forms of data that most pages use."""
    names = list(LOOKS)
    write_products(root / "train", names, 6)
    write_products(root / "test", names, 3)
    write_products(root / "photos" / "march", names[:2], 6)
    write_products(root / "photos" / "held-out", names[:2], 3)
    write_products(root / "photos" / "april", names[2:], 6)
    write_class(root / "unsorted", "plum", 3, "unsorted")
    photo("sun", "query").save(root / "lemon.jpg")
    photo("fern", "query").save(root / "lime.jpg")
    embeddings = ccbm.embed([root / "lemon.jpg"], encoder)
    np.savez(root / "lemon.npz", embeddings=embeddings, labels=[0], classes=["Lemon"], encoder=str(encoder))
    (root / "concepts.json").write_text(json.dumps(CONCEPTS))
    _write_layouts(root)


def _write_layouts(root):
    """Write March's photos as a contest's download, as a list with folds, and in numbered folders."""
    (root / "contest" / "train").mkdir(parents=True)
    listed = ["image_id,label"]
    folds = ["path,label,fold"]
    for number, name in enumerate(["Lemon", "Lime"]):
        folder = shutil.copytree(root / "photos" / "march" / name, root / "numbered" / str(number))
        for index in range(6):
            shutil.copy(folder / f"{index}.png", root / "contest" / "train" / f"{name}.{index}.png")
            listed.append(f"{name}.{index}.png,{name}")
            folds.append(f"photos/march/{name}/{index}.png,{name},{index % 3}")
    (root / "contest" / "train.csv").write_text("\n".join(listed))
    (root / "folds.csv").write_text("\n".join(folds))
    (root / "names.txt").write_text("Lemon\nLime\n")


def write_year(root):
    """Write the inbox and the concepts of "A year in a shop"."""
    inbox = root / "inbox"
    write_products(inbox / "january", ["Tomato", "Milk"], 10)
    write_products(inbox / "february", ["Lemon", "Lime"], 10)
    write_products(inbox / "march", ["Plum"], 10)
    write_products(inbox / "april", ["Milk"], 10)
    write_class(inbox / "august" / "Aubergine", "lake", 10, "august")
    write_class(inbox / "november" / "Cherry", "cherry", 10, "november")
    write_products(inbox / "stocktake", ["Tomato", "Milk", "Lemon", "Lime", "Plum"], 3)
    rows = ["path,label", *(f"Plum/{index}.png,Plum" for index in range(10))]
    (inbox / "march" / "list.csv").write_text("\n".join(rows))
    photo("cherry", "query").save(inbox / "query.png")
    concepts = {"Tomato": ["red skin", "a price sticker", "round"], "Milk": ["a carton", "a white cap", "tall"]}
    (root / "concepts.json").write_text(json.dumps(concepts))
