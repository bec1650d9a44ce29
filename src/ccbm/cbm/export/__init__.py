"""A concept model as an ONNX file."""
