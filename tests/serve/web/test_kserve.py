import json

import numpy as np
import pytest
from tritonclient import http
from tritonclient.utils import InferenceServerException

from ccbm.serve.model import ExportedModel
from ccbm.serve.web.kserve import ChosenOutputs, Inference
from ccbm.serve.web.versions import Version
from tests.support.onnx_checks import open_plain, run
from tests.support.photos import COLOURS, photo, png
from tests.support.server import JSON_LENGTH, RAW, metric, serving, triton_result

INFER = "/v2/models/ccbm/infer"
PIXELS = np.stack([photo(name, 0) for name in COLOURS])
SUN = np.asarray(photo("sun", 0, (8, 6)))
SUN_BYTES = SUN.tobytes()
TENSOR = {"name": "image", "datatype": "UINT8", "shape": [1, 6, 8, 3]}
IN_JSON = TENSOR | {"data": SUN.ravel().tolist()}


@pytest.fixture(scope="module")
def server(trained):
    with serving(trained.path) as client:
        yield client


@pytest.fixture
def client(server):
    with http.InferenceServerClient(server.url.removeprefix("http://")) as opened:
        yield opened


@pytest.fixture(scope="module")
def expected(trained):
    return run(open_plain(trained.path / "model.onnx"), PIXELS)


def image_input(binary=True):
    return http.InferInput("image", list(PIXELS.shape), "UINT8").set_data_from_numpy(PIXELS, binary)


def in_json(**fields):
    return {"json": {"inputs": [IN_JSON], "outputs": [{"name": "label"}]} | fields}


def with_bytes(tensor, data=SUN_BYTES, **parameters):
    head = json.dumps({"inputs": [tensor | {"parameters": parameters}], "outputs": [{"name": "label"}]}).encode()
    return {"content": head + data, "headers": {JSON_LENGTH: str(len(head))}}


def asking(name, **parameters):
    return in_json(outputs=[{"name": name, "parameters": parameters}])


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_graph_s_outputs(client, expected, binary):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("ccbm", "2")
    assert not client.is_model_ready("ccbm", "4")
    about = client.get_model_metadata("ccbm")
    assert (about["versions"], about["inputs"][0]["shape"]) == (["1", "2", "3"], [-1, -1, -1, 3])
    images = image_input(binary)
    wanted = [http.InferRequestedOutput(name, binary) for name in ("label", "logits", "unknown")]
    result = client.infer("ccbm", [images], outputs=wanted, request_id="seven")
    assert result.get_response()["id"] == "seven"
    assert result.as_numpy("label").tolist() == list(range(6))
    assert result.as_numpy("unknown").tolist() == expected["unknown"].tolist()
    np.testing.assert_allclose(result.as_numpy("logits"), expected["logits"], atol=0.05)
    latest, first = (client.infer("ccbm", [images], model_version=version) for version in "31")
    np.testing.assert_allclose(latest.as_numpy("concept_maps"), expected["concept_maps"], atol=0.05)
    assert first.as_numpy("logits").shape == (6, 2)
    assert first.as_numpy("concept_maps") is latest.as_numpy("patches") is None
    floats = http.InferInput("image", [1, 2], "FP32").set_data_from_numpy(np.zeros((1, 2), "f"), binary)
    with pytest.raises(InferenceServerException, match="UINT8"):
        client.infer("ccbm", [floats])


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_likeliest_classes(client, expected, binary):
    assert "classification" in client.get_server_metadata()["extensions"]
    counts = {"probabilities": 2, "logits": 100, "label": 0}
    wanted = [http.InferRequestedOutput(name, binary, count) for name, count in counts.items()]
    result = client.infer("ccbm", [image_input()], outputs=wanted)
    assert result.as_numpy("label").tolist() == list(range(6))
    for name, count in (("probabilities", 2), ("logits", 6)):
        parts = np.char.split(result.as_numpy(name).astype(str), ":").tolist()
        values, ids, labels = np.moveaxis(parts, 2, 0)
        assert ids.astype(int).tolist() == np.argsort(-expected[name])[:, :count].tolist()
        assert labels.tolist() == np.array(list(COLOURS))[ids.astype(int)].tolist()
        np.testing.assert_allclose(values.astype(float), -np.sort(-expected[name])[:, :count], atol=0.05)
    first = client.infer("ccbm", [image_input()], model_version="1", outputs=wanted)
    assert first.as_numpy("logits").shape == (6, 2)


def test_classification_leaves_out_retired_classes_and_keeps_any_name(trained):
    model = ExportedModel(trained.path / "head.onnx")
    model.metadata.classes[1], model.metadata.retired = "Grüne: Äpfel", [0, 2, 3]
    inference = Inference.model_validate(asking("logits", classification=9, binary_data=True)["json"])
    response = ChosenOutputs(inference, Version(model, model)).respond("ccbm", [{"logits": np.arange(6, dtype="f")}])
    result = http.InferResult.from_response_body(response.body, header_length=int(response.headers[JSON_LENGTH]))
    assert result.as_numpy("logits").tolist() == [[b"5.0:5:sun", b"4.0:4:snow", "1.0:1:Grüne: Äpfel".encode()]]


def test_a_raw_body_is_an_image_file_and_gets_binary_outputs(server, expected):
    result = triton_result(server.post(INFER, content=png("sun"), headers=RAW))
    assert all("data" not in output for output in result.get_response()["outputs"])
    np.testing.assert_allclose(result.as_numpy("logits"), expected["logits"][5:], atol=0.05)


@pytest.mark.parametrize(
    "request_",
    [
        in_json(parameters=None, id=None, model_version=""),
        in_json(inputs=[IN_JSON | {"parameters": None}], outputs=[{"name": "label", "parameters": None}]),
        asking("label", binary_data=None, classification=None, shared_memory_region=None),
        asking("label", binary_data="false"),
        in_json(parameters={"binary_data_output": True}, outputs=[{"name": "label", "parameters": {"binary_data": 0}}]),
        in_json(parameters={"priority": 1, "timeout": 5, "sequence_id": 7, "content_type": "np", "order": "A-17"}),
        in_json(model_name="ccbm", model_version="3", outputs=[{"name": "label"}] * 2),
        in_json(inputs=[TENSOR | {"data": [SUN.tolist()]}]),
        in_json(inputs=[TENSOR | {"data": SUN.reshape(-1, 3).tolist()}]),
        with_bytes(TENSOR, binary_data_size=144),
        with_bytes(TENSOR),
    ],
)
def test_each_way_to_ask_the_same_gets_the_same_answer(server, request_):
    (label,) = server.post(INFER, **request_).json()["outputs"]
    assert label == {"name": "label", "datatype": "INT64", "shape": [1], "data": [5]}


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        (with_bytes(TENSOR, binary_data_size=143), 400, "binary_data_size is 143"),
        (with_bytes(TENSOR, bytes(145), binary_data_size=145), 400, "needs 144 bytes"),
        (with_bytes(TENSOR, bytes(143), binary_data_size=144), 400, "143 follow"),
        (with_bytes(TENSOR, bytes(145), binary_data_size=144), 400, "145 follow"),
        (with_bytes(TENSOR, binary_data_size=-1), 422, "binary_data_size"),
        (with_bytes(IN_JSON, b"", binary_data_size=144), 400, "data in the JSON"),
        (with_bytes(IN_JSON), 400, "data in the JSON"),
        (with_bytes(TENSOR) | {"headers": {JSON_LENGTH: "99999"}}, 400, "the body has"),
        (in_json(inputs=[TENSOR | {"data": [SUN.transpose(2, 0, 1).tolist()]}]), 400, "nested as [1, 3, 6, 8]"),
        ({"content": png("sun")}, 422, f"{JSON_LENGTH}: 0"),
        ({"content": SUN.tobytes(), "headers": RAW}, 422, "must be an image file"),
        ({"content": b"", "headers": RAW}, 422, "empty"),
        (asking("label", classification=1), 400, "logits or probabilities"),
        (asking("logits", classification=-1), 422, "classification"),
        (asking("logits", classification=True), 422, "classification"),
        (asking("logits", Classification=1), 400, "'Classification'"),
        (asking("logits", binary_data="perhaps"), 422, "binary_data"),
        (asking("logits", binary_data_output=True), 400, "of the request"),
        (in_json(outputs=[{"name": "logits", "classification": 1}]), 400, "parameters of an output"),
        (in_json(outputs=[{"name": "logits"}, *asking("logits", classification=1)["json"]["outputs"]]), 400, "twice"),
        (in_json(parameters={"classification": 1}), 400, "of an output"),
        (in_json(parameters={"overrides": "{}"}), 400, "/predict"),
        (in_json(model_version="1"), 400, "another version"),
        (in_json() | {"params": {"task": 1}}, 400, "/versions/"),
    ],
)
def test_what_would_change_the_answer_is_never_passed_over(server, request_, status, cause):
    reply = server.post(INFER, **request_)
    assert reply.status_code == status
    assert cause in reply.json()["error"]
    assert metric(server, "ccbm_queue_length") == 0


def test_shared_memory_is_refused(client):
    output = http.InferRequestedOutput("label")
    output.set_shared_memory("region", 48)
    for inputs, outputs in (([image_input()], [output]), ([image_input().set_shared_memory("region", 48)], None)):
        with pytest.raises(InferenceServerException, match="shared memory"):
            client.infer("ccbm", inputs, outputs=outputs)
