"""Signs commits where `git commit` would."""

import logging
import os
import signal
import subprocess
from functools import cached_property

from climber.repo.repository import GitError, Repository

_UNATTENDED_WAIT = 10  # seconds, for a key that wants a passphrase or a touch
_log = logging.getLogger(__name__)


def is_signed(repository: Repository, commit: str) -> bool:
    """False for a commit that has been pruned."""
    try:
        return "\ngpgsig" in repository.git("cat-file", "commit", commit).partition("\n\n")[0]
    except GitError:
        return False


class Signer:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._has_failed = repository, False

    def sign(self, commit: str) -> str:
        """The same commit with a signature, if the settings ask for one. Git may ask for a passphrase."""
        if not self._is_wanted:
            return commit
        try:
            return self._repository.git(*self._arguments(commit), stdin=self._message(commit))
        except GitError as error:
            raise GitError(
                f"commit.gpgsign is set, and git could not sign. Check that `git commit` can. {error}"
            ) from error

    def sign_unattended(self, commit: str) -> str:
        """As `sign`, but nobody is there: without the key, the commit stays as it is."""
        if self._has_failed or not self._is_wanted:
            return commit
        with subprocess.Popen(
            ["git", *self._arguments(commit)],
            cwd=self._repository.top,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as git:
            try:
                signed = git.communicate(self._message(commit), _UNATTENDED_WAIT)[0].decode().strip()
            except subprocess.TimeoutExpired:
                os.killpg(git.pid, signal.SIGKILL)
                signed = ""
        if not signed:
            self._has_failed = True
            _log.warning(
                "Warning: git could not sign without a person, so the winner's commits are unsigned."
            )
        return signed or commit

    @cached_property
    def _is_wanted(self) -> bool:
        return self._repository.git("config", "--type=bool", "--default=false", "commit.gpgsign") == "true"

    def _arguments(self, commit: str) -> list[str]:
        parents = self._repository.git("rev-parse", f"{commit}^@").split()
        return ["commit-tree", "--gpg-sign", f"{commit}^{{tree}}", *(w for p in parents for w in ("-p", p))]

    def _message(self, commit: str) -> bytes:
        return self._repository.message(commit).encode()
