"""Wraps a command so that it runs confined, since edited tool code runs before anyone has read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from climber.config import AgentSettings
from climber.processes.programs import ROLLOUT_ENV

_CONTAINER_ENGINES = ("docker", "podman", "nerdctl")


@dataclass(frozen=True)
class Sandbox:
    settings: AgentSettings
    copies: Path  # holds one folder for each copy
    workspaces: Path
    hidden: list[Path]  # the checkout, and the grader's copy
    shown: list[Path]  # what the agent needs from within those
    variables: Mapping[str, str] = field(default_factory=dict)  # of [agent] env

    def wrap(self, command: list[str], folder: Path) -> list[str]:
        """For a rollout, which runs in a folder of a copy."""
        copy = self.copies / folder.relative_to(self.copies).parts[0]
        return self.confine(command, copy, folder, ROLLOUT_ENV)

    def confine(self, command: list[str], copy: Path, folder: Path, marks: Mapping[str, str]) -> list[str]:
        """`marks` are the variables by which tools tell a rollout from production."""
        if self.settings.sandbox is None:
            return command
        if self.settings.sandbox == "bubblewrap":
            return [*self._bubblewrap(copy, folder), "--", *command]
        words = self.settings.sandbox
        for name, path in {"{copy}": copy, "{cwd}": folder, "{workspaces}": self.workspaces}.items():
            words = [word.replace(name, str(path)) for word in words]
        return _with_variables(words, command, marks, self.variables)

    def _bubblewrap(self, copy: Path, folder: Path) -> list[str]:
        """Later mounts cover earlier ones. Sockets under /run, such as Docker's, would be a way out."""
        resolver = Path("/etc/resolv.conf").resolve()
        words: list[object] = ["bwrap", "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        words += ["--dev", "/dev", "--proc", "/proc"]
        for path in ("/run", *self.hidden, self.copies):
            words += ["--tmpfs", path]
        for path in (resolver, *self.shown):
            words += ["--ro-bind-try", path, path]
        for path in (copy, self.workspaces):
            words += ["--bind", path, path]
        words += ["--dir", self.copies / "tmp", "--setenv", "TMPDIR", self.copies / "tmp", "--chdir", folder]
        return [*map(str, words), *(["--share-net"] if self.settings.sandbox_network else [])]


def _with_variables(
    wrapper: list[str], command: list[str], marks: Mapping[str, str], own: Mapping[str, str]
) -> list[str]:
    """Sets the variables inside the wrapper, since it may start the command with none of Climber's."""
    # Without the last, a persistent Python agent's reply would stay in its buffer.
    carried = [f"{name}={value}" for name, value in {**marks, "PYTHONUNBUFFERED": "1"}.items()]
    engine = next((at for at, word in enumerate(wrapper) if Path(word).name in _CONTAINER_ENGINES), None)
    verbs = [at for at, word in enumerate(wrapper) if word in ("run", "exec")]
    if engine is not None and (after := [at + 1 for at in verbs if at > engine]):
        # An image may have an entry point, or lack `env`, so the engine's own flag is safer.
        # Given a bare name, it passes the value on, which keeps secrets out of the list of processes.
        flags = [word for pair in (*carried, *own) for word in ("-e", pair)]
        return [*wrapper[: after[0]], *flags, *wrapper[after[0] :], *command]
    if "=" in command[0]:  # `env` would take it for one more variable.
        command = ["sh", "-c", 'exec "$@"', "sh", *command]
    return [*wrapper, "env", *carried, *(f"{name}={value}" for name, value in own.items()), *command]
