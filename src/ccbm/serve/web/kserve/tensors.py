"""A model's inputs and outputs, as the protocol describes them."""

from typing import Any, TypedDict

from ccbm.onnx_io.contract import MAPS_OUTPUT, UNNAMED_OUTPUT
from ccbm.serve.web.versions import Version

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_DATATYPES = {"tensor(uint8)": "UINT8", "tensor(float)": "FP32", "tensor(int64)": "INT64", "tensor(bool)": "BOOL"}


class TensorSpec(TypedDict):
    """A side of `shape` that may have any length is -1."""

    name: str
    datatype: str
    shape: list[int]


def _describe_tensor(tensor: Any) -> TensorSpec:
    shape = [side if isinstance(side, int) else -1 for side in tensor.shape]
    return {"name": tensor.name, "datatype": _DATATYPES[tensor.type], "shape": shape}


def describe_input(version: Version) -> TensorSpec:
    return _describe_tensor(version.entry.input)


def describe_outputs(version: Version) -> dict[str, TensorSpec]:
    """A file that lends its backbone has its own maps and unnamed logits, not the head's, so those are left out."""
    own = (MAPS_OUTPUT, UNNAMED_OUTPUT)
    lent = [output for output in version.entry.session.get_outputs() if output.name not in own]
    outputs = [*(lent if version.head is not version.entry else []), *version.head.session.get_outputs()]
    return {output.name: _describe_tensor(output) for output in outputs}
