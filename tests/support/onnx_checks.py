import json

import numpy as np
import onnxruntime


def run(path_or_session, batch):
    """Plain onnxruntime: the outputs by name."""
    session = path_or_session if hasattr(path_or_session, "run") else open_plain(path_or_session)
    outputs = session.run(None, {session.get_inputs()[0].name: batch})
    return dict(zip([output.name for output in session.get_outputs()], outputs, strict=True))


def open_plain(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def metadata(session):
    return {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}


def assert_adds_up(outputs):
    logit = np.take_along_axis(outputs["logits"], outputs["label"][:, None], axis=1)[:, 0]
    parts = outputs["top_contributions"].sum(axis=1) + outputs["remainder"] + outputs["bias"]
    np.testing.assert_allclose(parts, logit, atol=1e-4)


def trained_model(project, task):
    return project._store.checkpoint(task, project._store.model(task)).model
