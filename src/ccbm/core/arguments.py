"""Check the arguments of the Python API's methods, and put their errors in a Python program's terms."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Annotated, Any, TypeVar, cast, get_args

import numpy as np
from pydantic import BeforeValidator, ConfigDict, ValidationError, validate_call

from ccbm.core.progress import public_call
from ccbm.errors import ArgumentError, CcbmError, describe, suggestion

_Class = TypeVar("_Class", bound=type)
_Item = TypeVar("_Item")
_Method = TypeVar("_Method", bound=Callable[..., Any])

# Any flag that is not here is an argument of its own name.
_PYTHON_CALLS = {
    "cc init": "Project.create(path)",
    "cc run": "project.run(data)",
    "cc status": "project.status()",
    "cc tasks add": "project.add_task(data)",
    "cc tasks remove": "project.remove_task(task)",
    "cc tasks rollback": "project.roll_back(task)",
    "cc classes list": "project.list_classes()",
    "cc classes rename": "project.rename_class(name, new_name)",
    "cc classes merge": "project.merge_classes(names, into)",
    "cc classes restore": "project.restore_classes(names)",
    "cc concepts build": "project.build_concepts(task)",
    "cc concepts list": "project.list_concepts()",
    "cc concepts add": "project.add_concept(concept, class_name)",
    "cc concepts ban": "project.ban_concept(concept)",
    "cc concepts teach": "project.teach(answers)",
    "cc cbm train": "project.train()",
    "cc cbm train-task": "project.train_task(task)",
    "cc cbm audit": "project.audit()",
    "cc cbm export": "project.export(path)",
    "cc classes retire": "project.retire_classes(names)",
    "cc forget --class": "project.forget(classes=[...])",
    "cc forget": "project.forget(photos)",
    "cc controller train": "project.controller.train()",
    "cc controller train-task": "project.controller.train_task(task)",
    "--project": "Project(path)",
    "--from": "concepts=...",
    "--class": "class_name=...",
}
_COMMAND_OR_FLAG = re.compile(rf"(?<!\S)(?:{'|'.join(_PYTHON_CALLS)}|--(?!help|json)[a-z][a-z-]*)(?![\w-])")


def _refuse_text(value: object) -> object:
    if isinstance(value, str | bytes):
        raise ValueError("give a list")
    return value


# A list, an array or any other collection. Text is not one, although it is a sequence of letters.
Several = Annotated[Iterable[_Item], BeforeValidator(_refuse_text)]
# A path, a dict or a DataFrame. Concepts may be a list, a set or a Series too.
Concepts = Any
Answers = Any


def check_arguments(cls: _Class) -> _Class:
    """Make a class's constructor and public methods raise `ArgumentError` for an argument of the wrong type.

    An argument that has many forms, such as data, is annotated as `Any` and left to the code that reads it. Any error
    that names a command gets a note with the call.
    """
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod):
            setattr(cls, name, classmethod(checked(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, checked(member))
    return cls


def checked(method: _Method) -> _Method:
    """Do for one method what `check_arguments` does for a class."""
    get_validator = cache(lambda: _build_validator(method))  # On first use, so that importing stays quick.

    @wraps(method)
    def check_and_call(*args: object, **kwargs: object) -> Any:
        args = tuple(map(_plain, args))
        kwargs = {name: _plain(value) for name, value in kwargs.items()}
        try:
            get_validator()(*args, **kwargs)
        except ValidationError as error:
            raise ArgumentError(_explain(method, error)) from None
        try:
            with public_call():
                return method(*args, **kwargs)
        except CcbmError as error:
            _note_python_terms(error)
            raise

    return cast(_Method, check_and_call)


def _plain(value: object) -> object:
    """Make a Python number of an array's, and an `int` of a whole `float`, as a grid gives them."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _list_parameters(method: Callable[..., Any]) -> list[inspect.Parameter]:
    """List a method's parameters. The keys of an unpacked `TypedDict` count as such, and are checked where used."""
    parameters = []
    for parameter in inspect.signature(method).parameters.values():
        unpacked = get_args(parameter.annotation) if parameter.kind is parameter.VAR_KEYWORD else ()
        if unpacked:
            names = unpacked[0].__annotations__
            parameters += [inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None) for name in names]
        else:
            parameters.append(parameter)
    return parameters


def _build_validator(method: Callable[..., Any]) -> Callable[..., None]:
    """Return a function that only validates a method's arguments, so that the method's own errors stay apart."""

    def accept(*args: object, **kwargs: object) -> None: ...

    parameters = _list_parameters(method)
    accept.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    accept.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    return validate_call(config=ConfigDict(strict=True, arbitrary_types_allowed=True))(accept)


def _explain(method: Callable[..., Any], error: ValidationError) -> str:
    """Name the first wrong argument, and show the call that would work."""
    call = method.__qualname__.removesuffix(".__init__").rpartition(".")[2]
    parameters = _list_parameters(method)
    names = [parameter.name for parameter in parameters]
    first = error.errors()[0]
    place = first["loc"][0]
    name = names[place] if isinstance(place, int) and place < len(names) else place
    if first["type"] == "unexpected_keyword_argument":
        fault = f"has no argument {name!r}.{suggestion(str(name), names[1:])}"
    elif "argument" in first["type"]:
        fault = f"cannot take these arguments: {first['msg'].lower()} {name!r}."
    else:
        fault = f"cannot take {describe(first['input'])} as {name}: {first['msg'].removeprefix('Value error, ')}."
    shown = [parameter.replace(annotation=parameter.empty) for parameter in parameters[1:]]
    return f"{call}() {fault} The call is: {call}{inspect.Signature(shown)}"


def _note_python_terms(error: CcbmError) -> None:
    """Add a note to an error whose message names commands or flags, unless it has that note."""
    named = dict.fromkeys(_COMMAND_OR_FLAG.findall(str(error)))
    calls = (f"{words} is {_PYTHON_CALLS.get(words) or words[2:].replace('-', '_') + '=...'}" for words in named)
    note = f"In Python, {'; '.join(calls)}"
    if named and note not in getattr(error, "__notes__", ()):
        error.add_note(note)
