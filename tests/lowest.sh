#!/usr/bin/env bash
# The tests on tiny models, with the lowest versions that pyproject.toml allows. Any arguments go to pytest.
# `make test-lowest` runs this with uv on PATH. Its environment is .tools/lowest, made anew each time.
set -euo pipefail
cd "$(dirname "$0")/.."
export VIRTUAL_ENV=$PWD/.tools/lowest OMP_NUM_THREADS=1
pins=$VIRTUAL_ENV/lowest.txt
failed=0

install() {
    uv pip install --quiet --editable ".[dev]" "$@"
    uv pip uninstall --quiet torchcodec  # It belongs to the `gpu` extra, which asks for a later torch.
}

check() {
    uv pip freeze --quiet | grep -E '^(torch|transformers|onnxscript|onnxruntime)==' | xargs
    PATH=$VIRTUAL_ENV/bin:$PATH python -m pytest -m "not real and not slow" "$@" || failed=1
}

uv venv --quiet --clear --seed --python python "$VIRTUAL_ENV"
uv pip compile --quiet pyproject.toml --extra dask --resolution lowest-direct >"$pins"
install --constraint "$pins"
check "$@"

# torch is upgraded apart from the rest, and its exporter needs packages whose versions it does not bound.
export_tests=(tests/onnx_io tests/embedding/test_patch_towers.py tests/workflow/cbm/test_{export,quantize}.py)
install --upgrade-package torch --upgrade-package torchvision
check "${export_tests[@]}"
grep -E '^torch(vision)?==' "$pins" | install --upgrade --constraint -
check "${export_tests[@]}"
exit $failed
