from typing import Annotated

import typer

from monitor.cli.options import State, new_app
from monitor.cli.remote import By, NotHeardError, RunName, Url, give, who
from monitor.ledger.outcomes import record_outcome
from monitor.store.runs import find_run
from monitor.store.store import Store

app = new_app()


@app.command()
def outcome(
    run: RunName,
    solved: Annotated[bool, typer.Option("--solved/--unsolved", help="Did it solve its task?")],
    state: State = None,
    url: Url = None,
    by: By = None,
) -> None:
    """Report whether a run solved its task. Exempt runs' outcomes check the budget."""
    try:
        name = give("outcome", run, state, url, by=who(by), solved=solved)["run"]
    except NotHeardError:
        if url:
            raise
        with Store(state, create=False) as store:
            found = find_run(store.runs.named(run), run).run
            record_outcome(store, found, solved, who(by))
        name = found.id
    print(f"Run {name} is recorded as {'solved' if solved else 'unsolved'}.")
