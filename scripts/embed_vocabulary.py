"""Make the embeddings that the package ships: those of the built-in vocabulary, by the default encoder.

    python scripts/embed_vocabulary.py

Run it after a change to the vocabulary, to the texts made from it, or to the default encoder. A test says when.
"""

from ccbm.conceptbank.phrases import COLOUR_PHRASES, read_claims
from ccbm.conceptbank.sources.vocabulary import general_phrases, known_kinds
from ccbm.core.files import user_cache
from ccbm.core.progress import ProgressBars
from ccbm.embedding.encoders import open_encoder
from ccbm.embedding.texts import FOLDER, TextEmbedder, clean_text, write_shipped
from ccbm.settings import DEFAULT_ENCODER
from ccbm.workflow.map_rows import map_texts


def built_in_texts() -> list[str]:
    """Every text that a run on the vocabulary may embed, apart from the names of the classes."""
    phrases = sorted({phrase for kind in known_kinds().values() for phrase in (*kind.typical, *kind.varying)})
    parts = [claim.part for claim in read_claims(phrases).values()]
    texts = [*general_phrases(), *known_kinds(), *phrases, *parts, *COLOUR_PHRASES, *map_texts(phrases)]
    return sorted(set(map(clean_text, texts)))


def main() -> None:
    for outdated in FOLDER.glob("*.npz"):  # First, or the new file would be made from the old one's rounded numbers.
        outdated.unlink()
    encoder, texts = open_encoder(DEFAULT_ENCODER), built_in_texts()
    embed = TextEmbedder(encoder, user_cache(), ProgressBars())
    if too_long := embed.cut_short(texts):
        raise SystemExit(f"The encoder cannot read all of {too_long}.")
    path = write_shipped(encoder.key, texts, embed(texts))
    print(f"{len(texts)} texts, {path.stat().st_size / 1e6:.1f} MB: {path}")


if __name__ == "__main__":
    main()
