from turnwatch.cli.options import State, new_app
from turnwatch.core.errors import TurnwatchError
from turnwatch.logs import page_link
from turnwatch.store.sidecars import running
from turnwatch.store.store import state_folder
from turnwatch.terminal import warn

app = new_app()


@app.command()
def link(state: State = None) -> None:
    """Print the link to the page of each running sidecar, with its token."""
    folder = state_folder(state)
    if not (sidecars := running(folder)):
        raise TurnwatchError(f"no sidecar is running on the state folder {folder}")
    for each in sidecars:
        print(page_link(each.url, each.token))
        if not each.token:
            warn(f"the page at {each.url} asks for the TURNWATCH_TOKEN that you gave its sidecar")
