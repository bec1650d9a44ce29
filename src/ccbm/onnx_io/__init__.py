"""ONNX files: their contract and checksum, opening them, and the parts of a graph that all models share."""
