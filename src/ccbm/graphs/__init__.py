"""The parts of an ONNX graph that concept models and whole networks share."""
