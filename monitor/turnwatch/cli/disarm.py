from typing import Annotated

import typer

from turnwatch.cli.options import By, Json, RequiredCollectorUrl, new_app
from turnwatch.core.errors import TurnwatchError
from turnwatch.core.fleet import ARM_PATH, DISARM_PATH, Switch, Switched
from turnwatch.core.text import one_line
from turnwatch.remote.collector import Collector
from turnwatch.remote.sidecars import who
from turnwatch.terminal import print_json

app = new_app()


@app.command()
def disarm(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="Its name.")],
    url: RequiredCollectorUrl,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, for the alert and the page.")
    ] = "",
    by: By = None,
    json: Json = False,
) -> None:
    """Keep a policy from stopping runs, across a fleet. Caps and people's orders still hold."""
    with Collector(url) as collector:
        asked = Switch(policy=policy, by=who(by), reason=reason)
        answer = collector.post(DISARM_PATH, asked, Switched)
    if json:
        print_json(answer)
    else:
        how = "is disarmed across the fleet" if answer.changed else "was disarmed already"
        print(one_line(f"The policy {policy} {how}: {answer.disarmed}.", 2000))


@app.command()
def arm(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="Its name.")],
    url: RequiredCollectorUrl,
    by: By = None,
    json: Json = False,
) -> None:
    """Undo `disarm`. Exits 1 if the policy is over its budget, which only calibrating mends."""
    with Collector(url) as collector:
        answer = collector.post(ARM_PATH, Switch(policy=policy, by=who(by)), Switched)
    if json:
        print_json(answer)
    if answer.disarmed:
        raise TurnwatchError(
            f"the policy {policy} stays disarmed until it is calibrated anew: {answer.disarmed}"
        )
    if not json:
        how = "is no longer disarmed" if answer.changed else "was not disarmed"
        print(one_line(f"The policy {policy} {how}.", 2000))
