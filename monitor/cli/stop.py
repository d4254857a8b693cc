from monitor.cli.options import Json, State, new_app
from monitor.cli.output import print_json
from monitor.cli.remote import By, RunName, Url, give, who

app = new_app()


@app.command()
def stop(
    run: RunName, state: State = None, url: Url = None, by: By = None, json: Json = False
) -> None:
    """Stop a run now. The sidecar must have been started with --enforce."""
    answer = give("stop", run, state, url, by=who(by))
    how = "is stopped" if answer["phase"] == "stopped" else "is to be stopped at its next step"
    print_json(answer) if json else print(f"Run {answer['run']} {how}.")
