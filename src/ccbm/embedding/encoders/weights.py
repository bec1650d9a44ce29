"""Find a model's files, on the hub or in a folder, and name their exact version."""

import fnmatch
from dataclasses import dataclass
from pathlib import Path

from ccbm.core.files import digest, digest_file
from ccbm.core.progress import stage
from ccbm.errors import CcbmError

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_HASHED_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pth")


@dataclass(frozen=True)
class Weights:
    """A model's files. `source` is a hub id or a folder; `patterns` are the weights to try, safetensors first."""

    source: str
    patterns: tuple[str, ...] = ("model*.safetensors", "pytorch_model*.bin")

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_dir()

    @property
    def short_name(self) -> str:
        return Path(self.source).name

    def revision(self) -> str:
        """Return the hub's commit, or for a folder the digest of its files."""
        if not self.is_local:
            return self.folder(None).name
        root = Path(self.source)
        files = sorted(path for path in root.rglob("*") if path.suffix in _HASHED_SUFFIXES and path.is_file())
        with stage(f"Hashing the files of {self.short_name}"):
            return digest([(path.relative_to(root).as_posix(), digest_file(path)) for path in files])

    def folder(self, revision: str | None) -> Path:
        """Return the folder that holds this revision, downloaded if need be."""
        if not self.is_local:
            return self._download(revision)
        if revision is not None and self.revision() != revision:
            raise CcbmError(
                f"The model in {self.source} has changed since this project first used it. "
                "Put the old files back, or start a new project: cc init"
            )
        return Path(self.source)

    def _download(self, revision: str | None) -> Path:
        """Return the snapshot of a revision, from the disk or the hub.

        A pinned revision that is on disk needs no word with the hub. Without one, the disk is the last resort.
        """
        errors = {}
        for offline in (False, True) if revision is None else (True, False):
            title = f"Finding {self.short_name} on disk" if offline else f"Fetching {self.short_name} from the hub"
            try:
                with stage(title):
                    return self._snapshot(revision, offline)
            except CcbmError as fault:
                errors[offline] = fault
        raise errors[False]

    def _snapshot(self, revision: str | None, offline: bool) -> Path:
        from huggingface_hub import snapshot_download

        try:
            commit = revision if revision or offline else self._latest_commit()
            for pattern in self.patterns:
                folder = Path(
                    snapshot_download(
                        self.source,
                        revision=commit,
                        local_files_only=offline,
                        allow_patterns=[*_SMALL_FILES, pattern, f"*_Dense/{pattern}"],
                        ignore_patterns=["onnx/*", "openvino/*"],
                    )
                )
                if any(folder.glob(pattern)):
                    return folder
        except Exception as error:  # The hub's client and its HTTP library share no base class.
            reason = str(error).strip().partition("\n")[0]
            raise CcbmError(
                f"{self.source!r} is no folder, and the model hub did not deliver it ({reason}). "
                "Check the name and the connection."
            ) from error
        raise CcbmError(f"{self.source!r} has no weights named {' or '.join(self.patterns)} on the model hub.")

    def _latest_commit(self) -> str | None:
        """Return the commit that the weights come from. On a mirror, the repository's summary may name another."""
        from huggingface_hub import hf_hub_download, list_repo_files

        files = list_repo_files(self.source)
        weights = [file for pattern in self.patterns for file in fnmatch.filter(files, pattern) if "/" not in file]
        return Path(hf_hub_download(self.source, weights[0])).parent.name if weights else None
