"""Reading committed baselines and reports, through the `git` program. Nothing here writes to a repository."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ...core import input_limits
from ...core.exceptions import FoldbenchError
from ...core.messages import format_names
from ..outputs import DEFAULT_BASELINE_DIRECTORY
from .reader import Document, decode_document

_SHALLOW_CLONE_HINT = "This is a shallow clone: run `git fetch --unshallow --tags`, or check out with `fetch-depth: 0`"


class GitError(FoldbenchError):
    """git is not installed, or a git command failed."""


class Repository:
    """The repository that contains `directory`. All other paths are relative to its `root`, with forward slashes.

    A user's text reaches git only after `--end-of-options` or `--`, so it is never parsed as an option.
    """

    def __init__(self, directory: Path) -> None:
        self.root = directory
        self.root = Path(self._read_output("rev-parse", "--show-toplevel"))

    def to_relative_path(self, path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), self.root)).as_posix()

    def find_object(self, name: str) -> str | None:
        """Return the hash of the object `name`, such as `HEAD:README.md`, or None if there is no such object."""
        return self._read_output("rev-parse", "--verify", "--quiet", "--end-of-options", name) or None

    def resolve_commit(self, revision: str) -> str:
        """Return the hash of the commit that `revision` names."""
        commit = self.find_object(f"{revision}^{{commit}}")
        if commit is None or not commit.isalnum():  # `^A` resolves to `^hash`
            hint = f". {_SHALLOW_CLONE_HINT}" if self._is_shallow() else ""
            raise GitError(f"git has no revision {revision!r} in {self.root}{hint}")
        return commit

    def list_commits(self, start: str, end: str, path: str) -> dict[str, str]:
        """Return the abbreviation of each first-parent commit in `start..end` that changed `path`, oldest first."""
        if self._is_shallow() and self._read_output("rev-list", "--max-parents=0", f"{start}..{end}"):
            raise GitError(f"commits of the range are missing. {_SHALLOW_CLONE_HINT}")
        options = ("--first-parent", "--reverse", "--no-commit-header", "--format=%H %h")
        lines = self._read_output("rev-list", *options, f"{start}..{end}", "--", f":(literal){path}").splitlines()
        return dict(map(str.split, lines))

    def list_parents_of_last_change(self, path: str) -> list[str]:
        """Return the parents of the last commit that changed `path`."""
        line = self._read_output("rev-list", "--parents", "--max-count=1", "HEAD", "--", f":(literal){path}")
        return line.split()[1:]

    def list_files(self, commit: str, path: str) -> dict[str, str]:
        """Return the blob hash of each file that is `path` or is under it."""
        lines = self._read_output("ls-tree", "-r", "-z", commit, "--", f":(literal){path}").split("\0")
        return {line.partition("\t")[2]: line.split()[2] for line in lines if line}

    def search_files(self, commit: str, pattern: str, glob: str) -> dict[str, str]:
        """Return the first match of the extended regular expression `pattern` in each file that matches `glob`."""
        options = ("--null", "--only-matching", "--no-line-number", "--no-column", "--no-color", "--text", "-E")
        lines = self._read_output("grep", *options, "-e", pattern, commit, "--", glob).split("\n")
        matches = [line.removeprefix(f"{commit}:").partition("\0") for line in lines if line]
        return {path: match for path, _, match in reversed(matches)}

    def read_blob(self, blob: str, max_bytes: int) -> bytes:
        if int(self._read_output("cat-file", "-s", blob)) > max_bytes:
            raise GitError(f"the git object {blob} is over the limit of {max_bytes:,} bytes")
        return self._run_git("cat-file", "blob", blob)

    def _is_shallow(self) -> bool:
        return self._read_output("rev-parse", "--is-shallow-repository") == "true"

    def _read_output(self, *arguments: str) -> str:
        return os.fsdecode(self._run_git(*arguments)).removesuffix("\n")

    def _run_git(self, *arguments: str) -> bytes:
        """Return the standard output. Exit status 1 is no error: it means that nothing was found."""
        try:
            process = subprocess.run(["git", *arguments], cwd=self.root, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            raise GitError("git is not on PATH" if error.filename == "git" else f"can't run git: {error}") from None
        if process.returncode not in (0, 1):
            message = process.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
            raise GitError(f"git failed: {message}")
        return process.stdout


def read_revisions(
    revisions: str, path: str | None, allow_range: bool, include_start: bool
) -> Iterator[tuple[str | None, list[tuple[Path, Document]]]]:
    """Yield each commit's name, which is None unless `revisions` is a range, and its documents."""
    repository = Repository(Path.cwd())
    start, is_range, end = revisions.rpartition("..")
    end_commit = repository.resolve_commit(end or "HEAD")
    start_commit = repository.resolve_commit(start or "HEAD") if is_range else end_commit
    if is_range and not allow_range:
        raise FoldbenchError(f"{revisions} is a range of commits, but one revision is required here")
    pattern = "[!.]*.json"
    if path is None:
        path = _find_baseline_directory(repository, end_commit, end or "HEAD")
        pattern = f"*/*/{pattern}"
    elif path.startswith(("./", "../")):  # as in git, other paths are relative to the repository's root
        path = repository.to_relative_path(Path(path))

    names: dict[str, str | None] = {end_commit: None}
    if is_range:
        names = {**repository.list_commits(start_commit, end_commit, path or ".")}
        if not names:
            raise FoldbenchError(f"no commit in {revisions} changed {path}. Give a range OLDER..NEWER, or one revision")
        if include_start:
            names = {start_commit: start or "HEAD", **names}

    documents_by_blob: dict[str, Document] = {}
    for commit, name in names.items():
        documents = []
        for file, blob in repository.list_files(commit, path or ".").items():
            if file == path or PurePosixPath(os.path.relpath(file, path or ".")).match(pattern):
                if blob not in documents_by_blob:
                    text = repository.read_blob(blob, input_limits.RESULT_FILE_BYTES)
                    documents_by_blob[blob] = decode_document(text, f"{name or end}:{file}")
                documents.append((Path(file), documents_by_blob[blob]))
        if documents:
            yield name, documents
    if not documents_by_blob:
        raise FoldbenchError(f"{revisions} has no report or baseline in {path}. Check the path after the colon")


def _find_baseline_directory(repository: Repository, commit: str, revision: str) -> str:
    """Return the committed baseline directory that is under the working directory, or else beside an ancestor of it.

    It is recognized by its files: each is `<library>/<protocol>/<method>.json`, and states that protocol.
    """
    directories = {
        file.parents[2]
        for name, match in repository.search_files(commit, '"protocol": *"[^"]*"', "*/*/*.json").items()
        if match.endswith(f'"{unquote((file := PurePosixPath(name)).parent.name)}"')
    }
    cwd = PurePosixPath(repository.to_relative_path(Path.cwd()))
    candidates = (
        directories & {cwd / DEFAULT_BASELINE_DIRECTORY}
        or {directory for directory in directories if directory.is_relative_to(cwd)}
        or {directory for directory in directories if cwd.is_relative_to(directory.parent)}
    )
    if len(candidates) == 1:
        return str(candidates.pop())
    if not directories:
        raise FoldbenchError(f"the revision {revision} has no baselines. Give a revision in which they are committed")
    choices = sorted(map(str, candidates or directories))
    raise FoldbenchError(
        f"{revision} has baselines in {format_names(choices)}. Select a directory, as in {revision}:{choices[0]}"
    )
