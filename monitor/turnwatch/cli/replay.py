from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from turnwatch.cli.options import All, Cluster, FormatName, Jobs, Json, Paths, PolicyName, new_app
from turnwatch.core.errors import UnreadableError
from turnwatch.files.policies import load_policy
from turnwatch.offline.account import UnnamedSubagents
from turnwatch.offline.inputs import INTERRUPTED, EachFile
from turnwatch.offline.replay import acts_on_claims, bill_runs, replay_transcript
from turnwatch.terminal import warn
from turnwatch.views.replay import print_as_json, print_runs, totals_line

app = new_app()


@app.command()
def replay(
    paths: Paths,
    policy: PolicyName = "default",
    signals: Annotated[bool, typer.Option("--signals", help="Give each turn's signals.")] = False,
    everything: All = False,
    format: FormatName = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    json: Json = False,
) -> None:
    """Put finished transcripts through the sidecar's core, as if its policy were enforced."""
    rules = load_policy(policy)
    task = partial(replay_transcript, policy=rules, format=format, audit=acts_on_claims(rules))
    results = EachFile(task, paths, format, jobs, cluster)
    subagents = UnnamedSubagents(results.named, results.files)
    is_one_file, files = len(results.files) == 1, []
    with suppress(KeyboardInterrupt):
        for path, file in results:
            if not file.runs:
                warn(f"{path}: holds no run")
            files.append(file)
            results.add(subagents.of(path, file.account))
    every_run, bill = bill_runs(files, rules)
    runs = [run for run in every_run if not run.is_copy]
    if json:
        print_as_json(every_run, signals)
    elif runs:
        is_all_read = not (results.failures or results.unread)
        totals = totals_line(runs, bill, len(results.failures), is_all_read=is_all_read)
        print(f"{totals} {results.unfinished}".strip())
        print_runs(runs, signals, everything or signals or is_one_file)
    if results.unread:
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(UnreadableError.exit_code if results.failures else 0)
