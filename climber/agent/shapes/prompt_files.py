"""A shape's prompts: the harness's files under shapes/SHAPE/, or else the defaults in prompts/ here."""

from pathlib import Path

from climber.agent.settings import RunSettings
from climber.errors import SetupError
from climber.util.text import read_text, storable

_DEFAULTS = Path(__file__).with_name("prompts")


def read_prompts(folder: Path, settings: RunSettings) -> dict[str, str]:
    own, names = folder / "shapes" / settings.shape, _names(settings, settings.shape)
    known = {*names, *(path.stem for path in (_DEFAULTS / settings.shape).glob("*.md")), "README"}
    is_fixed = settings.shape not in ("debate", "states")  # Those may keep files for roles that are off.
    if is_fixed and (strays := sorted(path for path in own.glob("*.md") if path.stem not in known)):
        choices = ", ".join(f"{name}.md" for name in names)
        raise SetupError(f"{strays[0]} is no prompt of that shape. Rename it to one of {choices}.")
    prompts = {}
    for name in names:
        places = (own / f"{name}.md", _DEFAULTS / settings.shape / f"{name}.md")
        if not (path := next(filter(Path.exists, places), None)):
            raise SetupError(
                f'"{name}" has no prompt. Write it in {places[0]}, which `climber prompts {folder}` creates.'
            )
        prompts[name] = storable(read_text(path).replace("\r\n", "\n").strip())
    return prompts


def write_prompts(folder: Path, settings: RunSettings, shape: str) -> list[Path]:
    """Copies the defaults into a harness, and gives the files that it wrote. It replaces none."""
    written = []
    for name in _names(settings, shape):
        path, default = folder / "shapes" / shape / f"{name}.md", _DEFAULTS / shape / f"{name}.md"
        if not path.exists():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(
                    read_text(default) if default.exists() else f"Your part is: {name}.\n", "utf-8"
                )
            except OSError as error:
                raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
            written.append(path)
    return written


def _names(settings: RunSettings, shape: str) -> list[str]:
    if shape == "states":
        return list(settings.states)
    if shape == "debate":
        return [*settings.debate.debaters, "rebuttal", "judge"]
    return sorted(path.stem for path in (_DEFAULTS / shape).glob("*.md"))
