"""From the body of an inference request to the images or embeddings that it holds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.serve.web.kserve.messages import Inference, Input, RequestParameters
from ccbm.serve.web.kserve.tensors import JSON_LENGTH_HEADER, TensorSpec, describe_input
from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.requests import parse_request
from ccbm.serve.web.service import Source
from ccbm.serve.web.versions import Version

_DTYPES: dict[str, np.dtype[Any]] = {"UINT8": np.dtype("u1"), "FP32": np.dtype("<f4")}
_RAW_INFERENCE = Inference(inputs=[], parameters=RequestParameters(binary_data_output=True))


def read_inference(
    body: bytes, json_length: str | None, version: Version
) -> tuple[Inference, Sequence[Source] | NDArray[Any]]:
    """Return what a request asks, and its batch. `json_length` is the header's value, which is 0 for a raw body."""
    json_end, spec = _find_json_end(body, json_length), describe_input(version)
    if not json_end:
        # A count of bytes cannot tell an image's height from its width, so a raw image is a file.
        return _RAW_INFERENCE, [body] if version.entry.preprocessing else _read_raw_embeddings(body, spec)
    inference = parse_request(Inference, body[:json_end])
    if inference.model_version and str(inference.model_version) != str(version.task):
        raise Refusal(400, f"The body asks for another version than the path, which gives {version.task}.")
    return inference, _read_tensor(_match_input(inference.inputs, spec), memoryview(body)[json_end:])


def _find_json_end(body: bytes, json_length: str | None) -> int:
    if json_length is None:
        if not body.lstrip().startswith(b"{"):
            raise Refusal(422, f"The body is no JSON object. For a raw body, send '{JSON_LENGTH_HEADER}: 0'.")
        return len(body)
    if not (json_length.isdecimal() and len(json_length) < 16 and int(json_length) <= len(body)):
        raise Refusal(400, f"{JSON_LENGTH_HEADER} must be a number of bytes, and the body has {len(body)}.")
    return int(json_length)


def _read_raw_embeddings(body: bytes, spec: TensorSpec) -> NDArray[Any]:
    width = spec["shape"][1]
    row_bytes = width * _DTYPES[spec["datatype"]].itemsize
    if not body or len(body) % row_bytes:
        raise Refusal(400, f"A raw body must hold embeddings of {row_bytes} bytes each, and this has {len(body)}.")
    tensor = Input(name=spec["name"], datatype=spec["datatype"], shape=[len(body) // row_bytes, width])
    return _read_tensor(tensor, memoryview(body))


def _match_input(inputs: list[Input], spec: TensorSpec) -> Input:
    expected = f"one input, {spec['name']!r}, of {spec['datatype']} and the shape {spec['shape']}"
    if [(sent.name, sent.datatype) for sent in inputs] != [(spec["name"], spec["datatype"])]:
        raise Refusal(400, f"The model takes {expected}.")
    (tensor,) = inputs
    if (
        len(tensor.shape) != len(spec["shape"])
        or not all(tensor.shape)
        or any(side not in (-1, length) for side, length in zip(spec["shape"], tensor.shape, strict=True))
    ):
        raise Refusal(400, f"The model takes {expected}, not {tensor.shape}.")
    return tensor


def _read_tensor(tensor: Input, binary_data: memoryview) -> NDArray[Any]:
    _check_binary_size(tensor, len(binary_data))
    dtype, count = _DTYPES[tensor.datatype], math.prod(tensor.shape)
    try:
        values = np.frombuffer(binary_data, dtype) if tensor.data is None else np.array(tensor.data)
        with np.errstate(all="ignore"):
            converted = values.astype(dtype, copy=False)
        exact = np.array_equal(converted, values) if dtype.kind == "u" else np.isfinite(converted).all()
        is_valid = values.dtype.kind in "iuf" and exact and values.size == count
    except (ValueError, TypeError, OverflowError):
        is_valid = False
    if not is_valid:
        raise Refusal(400, f"{tensor.name!r} must hold {count} finite values of {tensor.datatype}.")
    # Nested lists may join neighbouring sides of the shape. Any other nesting, such as channels first, is other data.
    if not set(np.cumprod(values.shape)) <= {1, *np.cumprod(tensor.shape)}:
        raise Refusal(400, f"{tensor.name!r} has the shape {tensor.shape}, but data nested as {list(values.shape)}.")
    return converted.reshape(tensor.shape)


def _check_binary_size(tensor: Input, sent: int) -> None:
    """Raise unless the tensor's shape, its `binary_data_size` and the bytes `sent` after the JSON agree."""
    stated = tensor.parameters.binary_data_size
    if tensor.data is not None:
        if stated or sent:
            raise Refusal(400, f"{tensor.name!r} has data in the JSON, so it takes no binary_data_size and no bytes.")
        return
    needed = math.prod(tensor.shape) * _DTYPES[tensor.datatype].itemsize
    needs = f"{tensor.name!r} needs {needed} bytes for the shape {tensor.shape}"
    if stated not in (None, needed):
        raise Refusal(400, f"{needs}, but its binary_data_size is {stated}.")
    if sent != needed:
        raise Refusal(400, f"{needs}, but {sent} follow the JSON, whose length is given by {JSON_LENGTH_HEADER}.")
