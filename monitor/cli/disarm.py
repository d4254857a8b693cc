from typing import Annotated

import typer

from monitor.cli.collector import Collector
from monitor.cli.options import Json, RequiredCollectorUrl, new_app
from monitor.cli.output import print_json
from monitor.cli.remote import By, who
from monitor.core.fleet_api import DISARM_PATH, Switch, Switched
from monitor.core.text import one_line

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
