"""`climber prompts`."""

import os
from pathlib import Path

import click

from climber.agent.settings import FILE_NAME, SHAPES, load_settings
from climber.agent.shapes.prompt_files import write_prompts
from climber.cli.output import json_option, print_json, say
from climber.config import load_config
from climber.errors import SetupError
from climber.util.globs import matches
from climber.util.text import listed


@click.command()
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
)
@click.argument("shapes", metavar="[SHAPE]...", nargs=-1, type=click.Choice(SHAPES, case_sensitive=False))
@json_option
def prompts(folder: Path, shapes: tuple[str, ...], as_json: bool) -> None:
    """Copy the default prompts of shapes into the harness in DIR, where you and a night can edit them.

    With no SHAPE, it copies those of the harness's own shape, and of those that [search] chooses among.
    It replaces no file.
    """
    if not (folder / "prompt.md").is_file():
        raise SetupError(f"{folder} is not a harness: it has no prompt.md.")
    config, settings = load_config(folder), load_settings(folder, {})
    searched = [
        str(choice).lower()
        for name, parameter in config.settings.search.items()
        if (config.root / parameter.file, parameter.key or name) == (folder / FILE_NAME, "shape")
        for choice in parameter.choices or ()
    ]
    wanted = [
        shape for shape in SHAPES if shape != "react" and shape in (shapes or [settings.shape, *searched])
    ]
    if not wanted:
        raise SetupError(
            f"The shape react has no prompt but prompt.md. Name another: {listed(SHAPES[1:], 'or')}."
        )
    for shape in wanted:
        load_settings(folder, {"shape": shape})
    written = [path for shape in wanted for path in write_prompts(folder, settings, shape)]
    if as_json:
        print_json({"written": list(map(str, written))})
        return
    say("\n".join(f"Wrote {os.path.relpath(path)}" for path in written) or "Those prompts are there already.")
    own = [path.relative_to(config.root).as_posix() for path in (folder / "shapes").glob("*/*.md")]
    if config.found and not all(matches(path, config.settings.harness.editable_globs) for path in own):
        pattern = (folder.relative_to(config.root) / "shapes/*/*.md").as_posix()
        say(f'To let a night edit them, commit them and add "{pattern}" to [harness] editable.')
