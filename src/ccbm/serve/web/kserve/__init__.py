"""The Open Inference Protocol (KServe v2) over HTTP, with Triton's binary and classification extensions."""
