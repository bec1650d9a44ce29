"""The JSON of an inference request, and the parameters that may stand in it."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, model_validator

from ccbm.serve.web.limits import Refusal
from ccbm.serve.web.requests import Options

_Count = Annotated[int, Field(strict=True, ge=0)]
_NullIsEmpty = BeforeValidator(lambda parameters: {} if parameters is None else parameters)
# Why each name that would change the answer is refused, wherever it is not a field.
_REFUSALS = {
    **dict.fromkeys(Options.model_fields, "is an option of /predict, and has no effect here"),
    **dict.fromkeys(("task", "model_version"), "belongs in the path, as in /versions/2/infer"),
    **dict.fromkeys(("binary_data", "classification"), "belongs in the parameters of an output"),
    **dict.fromkeys(
        ("shared_memory_region", "shared_memory_byte_size", "shared_memory_offset"),
        "needs shared memory, which this server lacks. Send and take tensors in the body",
    ),
    "binary_data_size": "belongs in the parameters of an input",
    "binary_data_output": "belongs in the parameters of the request",
}


def refuse_unheeded(values: dict[str, Any]) -> None:
    """Raise if `values`, which the server does not act on, ask for another answer. The rest are the client's notes."""
    for name, value in values.items():
        if value not in (None, "") and (reason := _REFUSALS.get(name.lower())):
            raise Refusal(400, f"{name!r} {reason}.")


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _check_extras(self) -> Self:
        refuse_unheeded(self.model_extra or {})
        return self


class _InputParameters(_Part):
    binary_data_size: _Count | None = None


class OutputParameters(_Part):
    binary_data: bool | None = None
    classification: _Count | None = None


class RequestParameters(_Part):
    binary_data_output: bool | None = None


class Input(_Part):
    name: str
    shape: list[NonNegativeInt] = Field(max_length=8)
    datatype: str
    data: list[Any] | None = None
    parameters: Annotated[_InputParameters, _NullIsEmpty] = _InputParameters()


class Output(_Part):
    name: str
    parameters: Annotated[OutputParameters, _NullIsEmpty] = OutputParameters()


class Inference(_Part):
    model_config = ConfigDict(protected_namespaces=())

    id: str | None = None
    model_version: str | int | None = None  # No part of the protocol, but some clients repeat the path here.
    inputs: list[Input]
    outputs: list[Output] | None = None
    parameters: Annotated[RequestParameters, _NullIsEmpty] = RequestParameters()
