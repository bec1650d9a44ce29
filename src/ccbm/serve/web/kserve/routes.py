"""The Open Inference Protocol (KServe v2) over HTTP, with its binary extension. A version is a task."""

import json
import math
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt

from ccbm import __version__
from ccbm.onnx_io.contract import MAPS_OUTPUT, PATCHES_OUTPUT
from ccbm.serve.model import Outputs
from ccbm.serve.reasoning import Reasoner
from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.requests import parse_request
from ccbm.serve.web.service import Service
from ccbm.serve.web.versions import Version

_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_DATATYPES = {"tensor(uint8)": "UINT8", "tensor(float)": "FP32", "tensor(int64)": "INT64", "tensor(bool)": "BOOL"}
_LOGGED_REASONS = 10


class _Tensor(BaseModel):
    name: str
    parameters: dict[str, Any] = {}


class _Input(_Tensor):
    shape: list[NonNegativeInt] = Field(max_length=8)
    datatype: str
    data: list[Any] | None = None


class _Inference(BaseModel):
    id: str | None = None
    inputs: list[_Input]
    outputs: list[_Tensor] | None = None
    parameters: dict[str, Any] = {}


def routes(service: Service, model_name: str) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

    def find_version(name: str, version: int | None) -> Version:
        if name != model_name:
            raise Refusal(404, f"There is no model {name!r}. This server's is {model_name!r}.")
        return service.versions.get(version)

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "ccbm", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def server_ready() -> dict[str, bool]:
        await service.check_ready()
        return {"ready": True}

    async def model_ready(name: str, version: int | None = None) -> dict[str, Any]:
        find_version(name, version)
        await service.check_ready()
        return {"name": name, "ready": True}

    async def model_metadata(name: str, version: int | None = None) -> dict[str, Any]:
        served = find_version(name, version)
        return {
            "name": name,
            "versions": [str(task) for task in service.versions.current],
            "platform": "onnxruntime_onnx",
            "inputs": [_describe_tensor(served.entry.input)],
            "outputs": list(_describe_outputs(served).values()),
        }

    async def infer(request: Request, name: str, version: int | None = None) -> Response:
        served = find_version(name, version)
        if encoding := request.headers.get("content-encoding", "").removeprefix("identity"):
            raise Refusal(415, f"The body is compressed ({encoding}). Send it as it is.")
        inference, batch = await service.run_in_thread(
            _parse_inference, await request.body(), request.headers.get(_JSON_LENGTH_HEADER), served
        )
        output_specs = _describe_outputs(served)
        # The patches would be a hundred times the rest of the answer, so they come only by name.
        inference.outputs = inference.outputs or [_Tensor(name=own) for own in output_specs if own != PATCHES_OUTPUT]
        if unknown := [output.name for output in inference.outputs if output.name not in output_specs]:
            raise Refusal(400, f"There is no output {unknown[0]!r}. The outputs: {', '.join(output_specs)}.")
        if len(batch) > service.limits.images_per_request:
            raise service.limits.too_many_images()
        rows: list[Outputs] = []
        for row in await service.run(served, list(batch), request.scope["ticket"], True):
            if isinstance(row, str):  # All rows of a tensor have one size, so they fail together.
                raise Refusal(413, f"Each image {row}.")
            rows.append(row)
        reasoner = Reasoner(served.head.metadata, _LOGGED_REASONS, None, False)
        await service.record(
            served, [(source, reasoner.explain(row, None)) for source, row in zip(batch, rows, strict=True)]
        )
        return _inference_response(
            inference, output_specs, rows, {"model_name": name, "model_version": str(served.task)}
        )

    for path in ("/models/{name}", "/models/{name}/versions/{version}"):
        router.get(path)(model_metadata)
        router.get(f"{path}/ready")(model_ready)
        router.post(f"{path}/infer")(infer)
    return router


def _describe_tensor(tensor: Any) -> dict[str, Any]:
    shape = [side if isinstance(side, int) else -1 for side in tensor.shape]
    return {"name": tensor.name, "datatype": _DATATYPES[tensor.type], "shape": shape}


def _describe_outputs(version: Version) -> dict[str, dict[str, Any]]:
    """A file that lends its backbone maps its own top concepts and not the head's, so those maps are left out."""
    lent = [output for output in version.entry.session.get_outputs() if output.name != MAPS_OUTPUT]
    outputs = [*(lent if version.head is not version.entry else []), *version.head.session.get_outputs()]
    return {output.name: _describe_tensor(output) for output in outputs}


def _parse_inference(body: bytes, json_length: str | None, version: Version) -> tuple[_Inference, NDArray[Any]]:
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 16):
        raise Refusal(400, f"{_JSON_LENGTH_HEADER} must be a number of bytes.")
    json_end = len(body) if json_length is None else int(json_length)
    inference, spec = parse_request(_Inference, body[:json_end]), _describe_tensor(version.entry.input)
    expected = f"one input, {spec['name']!r}, of {spec['datatype']} and the shape {spec['shape']}"
    if [(sent.name, sent.datatype) for sent in inference.inputs] != [(spec["name"], spec["datatype"])]:
        raise Refusal(400, f"The model takes {expected}.")
    (tensor,) = inference.inputs
    if (
        len(tensor.shape) != len(spec["shape"])
        or not all(tensor.shape)
        or any(side not in (-1, length) for side, length in zip(spec["shape"], tensor.shape, strict=True))
    ):
        raise Refusal(400, f"The model takes {expected}, not {tensor.shape}.")
    dtype = np.dtype("u1" if tensor.datatype == "UINT8" else "<f4")
    try:
        values = np.frombuffer(body, dtype, offset=json_end) if tensor.data is None else np.array(tensor.data)
        with np.errstate(all="ignore"):
            converted = values.astype(dtype, copy=False)
        exact = np.array_equal(converted, values) if dtype.kind == "u" else np.isfinite(converted).all()
        is_valid = values.dtype.kind in "iuf" and exact and values.size == math.prod(tensor.shape)
    except (ValueError, TypeError, OverflowError):
        is_valid = False
    if not is_valid:
        raise Refusal(400, f"{tensor.name!r} must hold {math.prod(tensor.shape)} finite values of {tensor.datatype}.")
    return inference, converted.reshape(tensor.shape)


def _inference_response(
    inference: _Inference, output_specs: dict[str, dict[str, Any]], rows: list[Outputs], identity: dict[str, str]
) -> Response:
    tensors, binary_data = [], b""
    for output in inference.outputs or []:
        values = np.stack([row[output.name] for row in rows])
        tensor = output_specs[output.name] | {"shape": values.shape}
        if output.parameters.get("binary_data", inference.parameters.get("binary_data_output")):
            tensors.append(tensor | {"parameters": {"binary_data_size": values.nbytes}})
            binary_data += values.tobytes()
        else:
            tensors.append(tensor | {"data": values.ravel().tolist()})
    content = identity | ({} if inference.id is None else {"id": inference.id}) | {"outputs": tensors}
    if not binary_data:
        return JSONResponse(content)
    json_data = json.dumps(content).encode()
    return Response(
        json_data + binary_data,
        media_type="application/octet-stream",
        headers={_JSON_LENGTH_HEADER: str(len(json_data))},
    )
