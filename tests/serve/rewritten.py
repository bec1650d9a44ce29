"""Exported files with other metadata than training gave them."""

import json

import onnx


def with_metadata(source, target, without=(), **changes):
    graph = onnx.load(source)
    entries = {entry.key: entry.value for entry in graph.metadata_props if entry.key not in without}
    onnx.helper.set_model_props(graph, entries | {name: json.dumps(value) for name, value in changes.items()})
    onnx.save(graph, target)
    return target
