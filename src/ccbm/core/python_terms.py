"""Messages name commands and flags. A Python program's traceback also gets the calls that stand for them."""

import re

from ccbm.errors import CcbmError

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
