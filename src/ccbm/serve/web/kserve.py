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
from ccbm.serve.model import Outputs
from ccbm.serve.reasoning import Reasoner
from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.requests import parse_request
from ccbm.serve.web.service import Service
from ccbm.serve.web.versions import Version

_JSON_LENGTH = "Inference-Header-Content-Length"
_TYPES = {"tensor(uint8)": "UINT8", "tensor(float)": "FP32", "tensor(int64)": "INT64", "tensor(bool)": "BOOL"}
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


def routes(service: Service, own_name: str) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

    def chosen(name: str, version: int | None) -> Version:
        if name != own_name:
            raise Refusal(404, f"There is no model {name!r}. This server's is {own_name!r}.")
        return service.versions.get(version)

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "ccbm", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def server_ready() -> dict[str, bool]:
        return {"ready": True}

    async def model_ready(name: str, version: int | None = None) -> dict[str, Any]:
        chosen(name, version)
        return {"name": name, "ready": True}

    async def model_metadata(name: str, version: int | None = None) -> dict[str, Any]:
        found = chosen(name, version)
        return {
            "name": name,
            "versions": [str(task) for task in service.versions.current],
            "platform": "onnxruntime_onnx",
            "inputs": [_described(found.entry.input)],
            "outputs": list(_outputs(found).values()),
        }

    async def infer(request: Request, name: str, version: int | None = None) -> Response:
        found = chosen(name, version)
        if encoding := request.headers.get("content-encoding", "").removeprefix("identity"):
            raise Refusal(415, f"The body is compressed ({encoding}). Send it as it is.")
        asked, batch = await service.aside(_read, await request.body(), request.headers.get(_JSON_LENGTH), found)
        known = _outputs(found)
        if unknown := [output.name for output in asked.outputs or [] if output.name not in known]:
            raise Refusal(400, f"There is no output {unknown[0]!r}. The outputs: {', '.join(known)}.")
        if len(batch) > service.limits.most_images:
            raise service.limits.too_many_images()
        rows: list[Outputs] = []
        for row in await service.run(found, list(batch), request.scope["ticket"]):
            if isinstance(row, str):  # All rows of a tensor have one size, so they fail together.
                raise Refusal(413, f"Each image {row}.")
            rows.append(row)
        reasoner = Reasoner(found.head.metadata, _LOGGED_REASONS, None, False)
        await service.record(found, [(own, reasoner.explain(row, None)) for own, row in zip(batch, rows, strict=True)])
        return _reply(asked, known, rows, {"model_name": name, "model_version": str(found.task)})

    for path in ("/models/{name}", "/models/{name}/versions/{version}"):
        router.get(path)(model_metadata)
        router.get(f"{path}/ready")(model_ready)
        router.post(f"{path}/infer")(infer)
    return router


def _described(tensor: Any) -> dict[str, Any]:
    shape = [side if isinstance(side, int) else -1 for side in tensor.shape]
    return {"name": tensor.name, "datatype": _TYPES[tensor.type], "shape": shape}


def _outputs(version: Version) -> dict[str, dict[str, Any]]:
    return {own.name: _described(own) for file in (version.entry, version.head) for own in file.session.get_outputs()}


def _read(body: bytes, json_length: str | None, version: Version) -> tuple[_Inference, NDArray[Any]]:
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 16):
        raise Refusal(400, f"{_JSON_LENGTH} must be a number of bytes.")
    cut = len(body) if json_length is None else int(json_length)
    asked, wanted = parse_request(_Inference, body[:cut]), _described(version.entry.input)
    expected = f"one input, {wanted['name']!r}, of {wanted['datatype']} and the shape {wanted['shape']}"
    if [(own.name, own.datatype) for own in asked.inputs] != [(wanted["name"], wanted["datatype"])]:
        raise Refusal(400, f"The model takes {expected}.")
    (given,) = asked.inputs
    if (
        len(given.shape) != len(wanted["shape"])
        or not all(given.shape)
        or any(side not in (-1, own) for side, own in zip(wanted["shape"], given.shape, strict=True))
    ):
        raise Refusal(400, f"The model takes {expected}, not {given.shape}.")
    kind = np.dtype("u1" if given.datatype == "UINT8" else "<f4")
    try:
        values = np.frombuffer(body, kind, offset=cut) if given.data is None else np.array(given.data)
        with np.errstate(all="ignore"):
            converted = values.astype(kind, copy=False)
        exact = np.array_equal(converted, values) if kind.kind == "u" else np.isfinite(converted).all()
        sound = values.dtype.kind in "iuf" and exact and values.size == math.prod(given.shape)
    except (ValueError, TypeError, OverflowError):
        sound = False
    if not sound:
        raise Refusal(400, f"{given.name!r} must hold {math.prod(given.shape)} finite values of {given.datatype}.")
    return asked, converted.reshape(given.shape)


def _reply(asked: _Inference, known: dict[str, dict[str, Any]], rows: list[Outputs], about: dict[str, str]) -> Response:
    tensors, tail = [], b""
    for output in asked.outputs or [_Tensor(name=name) for name in known]:
        values = np.stack([row[output.name] for row in rows])
        tensor = known[output.name] | {"shape": values.shape}
        if output.parameters.get("binary_data", asked.parameters.get("binary_data_output")):
            tensors.append(tensor | {"parameters": {"binary_data_size": values.nbytes}})
            tail += values.tobytes()
        else:
            tensors.append(tensor | {"data": values.ravel().tolist()})
    content = about | ({} if asked.id is None else {"id": asked.id}) | {"outputs": tensors}
    if not tail:
        return JSONResponse(content)
    head = json.dumps(content).encode()
    return Response(head + tail, media_type="application/octet-stream", headers={_JSON_LENGTH: str(len(head))})
