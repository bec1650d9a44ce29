"""A Dockerfile's steps without an engine: a folder stands for the image, and this machine's Python for the base."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template


class Image:
    """`root` holds the last stage's files. `settings` has the last argument of each instruction that runs nothing."""

    def __init__(self, context, root, python):
        self._context, self.root, self._base = context, root, root.with_name("base")
        self._base.mkdir()
        (self._base / "python").symlink_to(python)
        self._stage = None
        text = re.sub(r"(?m)^#.*\n|\\\n", "", (context / "Dockerfile").read_text())
        steps = {"FROM": self._from, "WORKDIR": self._workdir, "ENV": self._env, "COPY": self._copy, "RUN": self._run}
        for instruction, argument in re.findall(r"(?m)^(\w+) (.*)", text):
            if instruction in ("USER", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT"):
                self.settings[instruction] = argument
            else:
                steps[instruction](argument)

    def command(self, instruction):
        """The words of an instruction in its JSON form, with their paths inside `root`."""
        text = self.settings[instruction]
        return [self._relocate(word) for word in json.loads(text[text.index("[") :])]

    def _relocate(self, text):
        return re.sub(r"(?:^|(?<=[ =]))/", f"{self.root}/", text)

    def _from(self, argument):
        if self._stage:
            self.root.rename(self.root.with_name(self._stage))
        self.root.mkdir()
        self._stage, self.folder = argument.partition(" AS ")[2], self.root
        self.environment, self.settings = {"PATH": str(self._base)}, {}

    def _workdir(self, argument):
        self.folder /= self._relocate(argument)
        self.folder.mkdir(parents=True)

    def _env(self, argument):
        for name, _, value in (pair.partition("=") for pair in shlex.split(self._relocate(argument))):
            self.environment[name] = Template(value).substitute(self.environment)

    def _copy(self, argument):
        *names, target = argument.split()
        if names[0].startswith("--from="):
            stage = self.root.with_name(names[0].removeprefix("--from="))
            sources = [stage / name.lstrip("/") for name in names[1:]]
        else:
            assert {f"!{name}" for name in names} <= set((self._context / ".dockerignore").read_text().splitlines())
            sources = [self._context / name for name in names]
        for source in sources:
            copy = shutil.copy if source.is_file() else _copy_folder
            copy(source, Path(self.folder, self._relocate(target)))

    def _run(self, argument):
        registry = {name: value for name, value in os.environ.items() if re.search("(?i)^pip_|_proxy$|ssl", name)}
        subprocess.run(
            self._relocate(argument), shell=True, check=True, cwd=self.folder, env=registry | self.environment
        )


def _copy_folder(source, target):
    shutil.copytree(source, target, symlinks=True)
