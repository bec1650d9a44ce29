"""The protocol's routes. A version is a task."""

from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from ccbm import __version__
from ccbm.onnx_io.contract import MAPS_OUTPUT, PATCHES_OUTPUT
from ccbm.serve.model import Outputs
from ccbm.serve.reasoning import Reasoner
from ccbm.serve.web.kserve.inputs import read_inference
from ccbm.serve.web.kserve.messages import refuse_unheeded
from ccbm.serve.web.kserve.outputs import ChosenOutputs
from ccbm.serve.web.kserve.tensors import JSON_LENGTH_HEADER, describe_input, describe_outputs
from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.service import Service
from ccbm.serve.web.versions import Version

_LOGGED_REASONS = 10


def protocol_routes(service: Service, model_name: str) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], dependencies=[Depends(_check_query)])

    def find_version(name: str, version: int | None) -> Version:
        if name != model_name:
            raise Refusal(404, f"There is no model {name!r}. This server's is {model_name!r}.")
        return service.versions.get(version)

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "ccbm", "version": __version__, "extensions": ["binary_tensor_data", "classification"]}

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
            "inputs": [describe_input(served)],
            "outputs": list(describe_outputs(served).values()),
        }

    async def infer(request: Request, name: str, version: int | None = None) -> Response:
        return await _infer(service, request, name, find_version(name, version))

    for path in ("/models/{name}", "/models/{name}/versions/{version}"):
        router.get(path)(model_metadata)
        router.get(f"{path}/ready")(model_ready)
        router.post(f"{path}/infer")(infer)
    return router


async def _check_query(request: Request) -> None:
    refuse_unheeded(dict(request.query_params))


async def _infer(service: Service, request: Request, name: str, version: Version) -> Response:
    if encoding := request.headers.get("content-encoding", "").removeprefix("identity"):
        raise Refusal(415, f"The body is compressed ({encoding}). Send it as it is.")
    inference, batch = await service.run_in_thread(
        read_inference, await request.body(), request.headers.get(JSON_LENGTH_HEADER), version
    )
    chosen = ChosenOutputs(inference, version)
    if len(batch) > service.limits.images_per_request:
        raise service.limits.too_many_images()
    sources, where = list(batch), MAPS_OUTPUT in chosen.outputs or PATCHES_OUTPUT in chosen.outputs
    rows: list[Outputs] = []
    for row in await service.run(version, sources, request.scope["ticket"], where):
        if not isinstance(row, str):
            rows.append(row)
        elif isinstance(sources[0], bytes):
            raise Refusal(422, f"The raw body must be an image file, since pixels need a shape: {row}.")
        else:  # All rows of a tensor have one size, so they fail together.
            raise Refusal(413, f"Each image {row}.")
    reasoner = Reasoner(version.head.metadata, _LOGGED_REASONS, None, False)
    await service.record(
        version, [(source, reasoner.explain(row, None)) for source, row in zip(sources, rows, strict=True)]
    )
    return chosen.respond(name, rows)
