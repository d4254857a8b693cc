from monitor.cli.options import Json, State, new_app
from monitor.cli.output import print_json
from monitor.cli.remote import By, RunName, Url, give, who

app = new_app()


@app.command()
def spare(
    run: RunName, state: State = None, url: Url = None, by: By = None, json: Json = False
) -> None:
    """Leave a run alone for good: the policy will neither escalate nor stop it."""
    answer = give("spare", run, state, url, by=who(by))
    print_json(answer) if json else print(f"Run {answer['run']} is spared.")
