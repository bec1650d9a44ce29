"""Check the arguments of the Python API's methods, and put errors in a Python program's terms."""

import inspect
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin

from ccbm.core.progress import public_call
from ccbm.errors import ArgumentError, CcbmError, describe, suggestion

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
    "cc controller train": "project.controller.train()",
    "cc controller train-task": "project.controller.train_task(task)",
    "--project": "Project(path)",
    "--from": "concepts=...",
    "--class": "class_name=...",
}
_COMMAND_OR_FLAG = re.compile(rf"(?<!\S)(?:{'|'.join(_PYTHON_CALLS)}|--(?!help|json)[a-z][a-z-]*)(?![\w-])")


def note_python_terms(error: CcbmError) -> None:
    """Add a note to an error whose message names commands or flags, unless it has that note."""
    named = dict.fromkeys(_COMMAND_OR_FLAG.findall(str(error)))
    calls = (f"{words} is {_PYTHON_CALLS.get(words) or words[2:].replace('-', '_') + '=...'}" for words in named)
    if named and (note := f"In Python, {'; '.join(calls)}") not in getattr(error, "__notes__", ()):
        error.add_note(note)


_Class = TypeVar("_Class", bound=type)
_Method = TypeVar("_Method", bound=Callable[..., Any])
_WORDS: dict[object, str] = {
    int: "a whole number",
    str: "text",
    os.PathLike: "a path",
    Sequence: "a list",
    Mapping: "a dict",
    bool: "True or False",
    Callable: "a function",
    type(None): "None",
}


def check_arguments(cls: _Class) -> _Class:
    """Make a class's constructor and public methods raise `ArgumentError` for an argument of the wrong type.

    An argument whose annotation has many forms, such as data, is left to the code that reads it. Any error that
    names a command gets a note with the call.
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
    call = method.__qualname__.removesuffix(".__init__").rpartition(".")[2]
    read_signature = cache(lambda: inspect.signature(method))

    @wraps(method)
    def check_and_call(*args: object, **kwargs: object) -> Any:
        signature = read_signature()
        args, kwargs = tuple(map(_plain, args)), {name: _plain(value) for name, value in kwargs.items()}
        if fault := _find_fault(signature, args, kwargs):
            raise ArgumentError(f"{call}() {fault} The call is: {call}({_show_parameters(signature)})")
        try:
            with public_call():
                return method(*args, **kwargs)
        except CcbmError as error:
            note_python_terms(error)
            raise

    return cast(_Method, check_and_call)


def _plain(value: object) -> object:
    """Make an `int` of a whole number of another type, as an array or a grid gives it and JSON cannot store it."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(cast(int, value)) if is_whole and not isinstance(value, int) else value


def _find_fault(signature: inspect.Signature, args: tuple[object, ...], kwargs: dict[str, object]) -> str | None:
    keywords = _list_keywords(signature)
    if keywords is not None and (unknown := [name for name in kwargs if name not in keywords]):
        return f"has no argument {unknown[0]!r}.{suggestion(unknown[0], keywords)}"
    try:
        arguments = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        return f"cannot take these arguments: {error}."
    for name, value in arguments.items():
        forms = _list_forms(signature.parameters[name].annotation)
        if not any(_fits(value, form) for form in forms):
            kinds = [get_origin(form) or form for form in forms]
            kinds = [kind for kind in kinds if not (kind is str and os.PathLike in kinds)]
            wanted = " or ".join(_WORDS.get(kind) or f"a {kind.__name__}" for kind in kinds)
            return f"takes {wanted} as {name}, not {describe(value)}."
    return None


def _list_keywords(signature: inspect.Signature) -> list[str] | None:
    """List the names that a method takes, those of an unpacked `TypedDict` too. None stands for any name."""
    names = []
    for name, parameter in list(signature.parameters.items())[1:]:
        if parameter.kind is not parameter.VAR_KEYWORD:
            names.append(name)
        elif unpacked := get_args(parameter.annotation):
            names += unpacked[0].__annotations__
        else:
            return None
    return names


def _list_forms(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _fits(value: object, form: Any) -> bool:
    kind = get_origin(form) or form
    if kind is Sequence:  # A string is one too, of letters.
        return isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if kind is bool:
        return value is None or (isinstance(value, Hashable) and value in {True, False})
    return kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type) or isinstance(value, kind)


def _show_parameters(signature: inspect.Signature) -> str:
    bare = [parameter.replace(annotation=parameter.empty) for parameter in list(signature.parameters.values())[1:]]
    return str(inspect.Signature(bare))[1:-1]
