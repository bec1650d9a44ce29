"""The outputs that an inference request chooses, and the response that holds them."""

import json
from typing import Any

import numpy as np
from fastapi import Response
from fastapi.responses import JSONResponse
from numpy.typing import NDArray

from ccbm.errors import abbreviate
from ccbm.onnx_io.contract import PATCHES_OUTPUT
from ccbm.serve.model import Outputs
from ccbm.serve.web.kserve.messages import Inference, Output
from ccbm.serve.web.kserve.tensors import JSON_LENGTH_HEADER, describe_outputs
from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.versions import Version

_CLASS_OUTPUTS = ("logits", "probabilities")


class ChosenOutputs:
    """A request's choice of outputs and of their form, checked before the model runs."""

    def __init__(self, inference: Inference, version: Version) -> None:
        self._inference, self._version, self._specs = inference, version, describe_outputs(version)
        # The patches would be a hundred times the rest of the answer, so they come only by name.
        outputs = inference.outputs or [Output(name=name) for name in self._specs if name != PATCHES_OUTPUT]
        self.outputs: dict[str, Output] = {}
        for output in outputs:
            self._check(output)
            self.outputs[output.name] = output

    def _check(self, output: Output) -> None:
        if output.name not in self._specs:
            raise Refusal(400, f"There is no output {abbreviate(output.name)}. The outputs: {', '.join(self._specs)}.")
        if self.outputs.get(output.name, output) != output:
            raise Refusal(400, f"The output {output.name!r} is asked for twice, in different forms. Keep one.")
        if output.parameters.classification and output.name not in _CLASS_OUTPUTS:
            raise Refusal(
                400,
                f"{output.name!r} has no value for each class. Ask {' or '.join(_CLASS_OUTPUTS)} for classification.",
            )

    def respond(self, model_name: str, rows: list[Outputs]) -> Response:
        tensors, blocks = zip(*(self._encode(output, rows) for output in self.outputs.values()), strict=True)
        request_id = {} if self._inference.id is None else {"id": self._inference.id}
        content = {"model_name": model_name, "model_version": str(self._version.task), **request_id, "outputs": tensors}
        if not any(blocks):
            return JSONResponse(content)
        json_data = json.dumps(content).encode()
        return Response(
            b"".join([json_data, *blocks]),
            media_type="application/octet-stream",
            headers={JSON_LENGTH_HEADER: str(len(json_data))},
        )

    def _encode(self, output: Output, rows: list[Outputs]) -> tuple[dict[str, Any], bytes]:
        """Return an output's JSON, and its binary data if it was asked for so."""
        values, tensor = np.stack([row[output.name] for row in rows]), dict(self._specs[output.name])
        if count := output.parameters.classification:
            values, tensor["datatype"] = _rank_classes(values, self._version.head.metadata.active(), count), "BYTES"
        tensor["shape"] = values.shape
        is_binary = output.parameters.binary_data
        if not (self._inference.parameters.binary_data_output if is_binary is None else is_binary):
            return tensor | {"data": values.ravel().tolist()}, b""
        block = b"".join(map(_prefix_length, values.ravel())) if count else values.tobytes()
        return tensor | {"parameters": {"binary_data_size": len(block)}}, block


def _rank_classes(values: NDArray[Any], classes: dict[int, str], count: int) -> NDArray[np.object_]:
    """Turn N x C values into N x `count` strings "value:id:name", highest first. Only ids in `classes` take part."""
    ids = np.array(list(classes))
    ranked = ids[np.argsort(-values[:, ids], kind="stable")[:, :count]].tolist()
    rows = zip(values, ranked, strict=True)
    return np.array([[f"{row[label]!s}:{label}:{classes[label]}" for label in labels] for row, labels in rows], object)


def _prefix_length(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(4, "little") + data
