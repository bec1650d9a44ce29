"""`ccbm.embed`: images as the arrays that the estimator and scikit-learn take."""

from ccbm.core.arrays import Floats
from ccbm.core.progress import OnProgress, ProgressBars, public_call
from ccbm.data.in_memory import Data, is_one_image, is_path, read_inputs
from ccbm.embedding.encoders import canonical_name, current_revision, open_encoder
from ccbm.embedding.uncached import open_embedder
from ccbm.errors import ArgumentError, describe
from ccbm.settings import DEFAULT_ENCODER


@public_call()
def embed(images: Data, encoder: str = DEFAULT_ENCODER, *, on_progress: OnProgress | None = None) -> Floats:
    """Return the N x D embeddings of N images, as a project with that encoder would compute them. None is cached.

    Args:
        images: A list, an N x H x W x 3 uint8 array, a DataFrame or a Hugging Face dataset. Each image is a path,
            a file's bytes, a Pillow image or an array.
        encoder: The model's hub id or folder.
        on_progress: A callback in place of the progress bar.

    Returns:
        One row an image, in their order.

    Raises:
        CcbmError: An image cannot be used, so that the rows would no longer match their labels.

    Example:
        ```python
        X = ccbm.embed(["lemon.jpg", "lime.jpg"])
        ```
    """
    rows = None if is_path(images) or is_one_image(images) else read_inputs(images, "images")
    if rows is None or rows.embeddings is not None:
        raise ArgumentError(f"embed() takes a list of images, as in embed([image]), not {describe(images)}.")
    name = canonical_name(str(encoder))
    embedder = open_embedder(name, current_revision(open_encoder, name))
    return embedder.embed_all(rows.images, "images", on_progress or ProgressBars())
