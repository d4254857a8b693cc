from typing import Annotated

import typer

from monitor.cli.collector import Collector
from monitor.cli.options import Json, RequiredCollectorUrl, new_app
from monitor.cli.output import print_json
from monitor.cli.remote import By, who
from monitor.core.errors import TurnwatchError
from monitor.core.fleet_api import ARM_PATH, Switch, Switched
from monitor.core.text import one_line

app = new_app()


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
