from importlib import import_module
from typing import Annotated, Literal

import typer

from turnwatch.cli.options import new_app

app = new_app()


@app.command()
def demo(
    which: Annotated[Literal["wandering", "tamper"], typer.Argument()] = "wandering",
) -> None:
    """See a wandering agent stopped, or a forged record caught, in a temporary folder."""
    raise typer.Exit(import_module(f"turnwatch.demos.{which}").run())
