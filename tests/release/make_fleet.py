"""python -m tests.release.make_fleet CHECKOUT OUT

Has two sidecars of the release in CHECKOUT report to its collector, and keeps their requests, the
collector's database and its answers. Each turn with a price costs a dollar. The first sidecar reads
a session of 3 turns, a fork with 1 more, 2 turns without dates, and 2 without a price. The second
reads that session when it has grown to 5 turns. So $8 is spent, in 10 turns.

    git archive --prefix=release/ 0ebe030 | tar x -C /tmp
    python -m tests.release.make_fleet /tmp/release tests/release/0ebe030/fleet
"""

import json
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import msgspec

from tests.account.test_caps import capped, work
from tests.fleet.conftest import JOINING, OPERATOR
from tests.fleet.simulated import a_sync, headers
from tests.live import Server, eventually
from tests.release.depot import DEPOT, mounted
from tests.transcripts import Claude, Own, append, jsonl
from turnwatch.core import fleet

KEPT_HEADERS = ("authorization", fleet.SECRET_HEADER)


def recording_proxy(url, requests):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            given = {name: self.headers[name] for name in KEPT_HEADERS}
            reply = httpx.post(url + self.path, content=body, headers=given, trust_env=False)
            if reply.is_success:
                requests.append({"sidecar": given[fleet.SECRET_HEADER], "body": body.decode()})
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    return proxy


def make(checkout, out):
    writer, requests = Claude(), []
    first, more, forks = (
        writer(*work(*turns)).replace("claude-test", "depot-1") for turns in ((3,), (2, 3), (1, 5))
    )
    pods = {
        "one": {
            "session": (first, 3),
            "fork": ((first + forks).replace(f'Id": "{writer.session}', 'Id": "fork'), 4),
            "undated": (Own(model="depot-1")(*work(2)), 6),
            "unpriced": (Own(model="home-made")(*work(2)), 8),
        },
        "two": {"session": (first + more, 10)},
    }
    with tempfile.TemporaryDirectory() as scratch, mounted(Path(scratch)) as depot:
        env = OPERATOR | JOINING | {"PYTHONPATH": str(checkout), "HOME": str(DEPOT)}
        options = {"env": env, "prefix": depot.prefix(checkout)}
        collector = Server("collect", "--database", f"sqlite:///{DEPOT}/fleet.db", **options)
        with closing(collector), recording_proxy(collector.url, requests) as proxy:
            joining = ["--collector", f"http://127.0.0.1:{proxy.server_port}"]
            joining += ["--policy", DEPOT / capped(depot.folder, "").name]

            def summary():
                return collector.api("overview").json()["summary"]

            for pod, transcripts in pods.items():
                (depot.folder / pod).mkdir()
                places = DEPOT / pod, "--state", DEPOT / f"state-{pod}"
                with closing(Server("watch", *places, *joining, **options)) as sidecar:
                    for name, (text, turns) in transcripts.items():
                        append(depot.folder / pod / f"{name}.jsonl", text)
                        eventually(lambda turns=turns: summary()["turns"] == turns)
                    sidecar.stop()
            append(out / "summary.json", json.dumps(summary()) + "\n")
            append(out / "records.json", collector.api("export/records").text + "\n")
            later = msgspec.json.encode(a_sync())
            refusal = collector.http.post(fleet.SYNC_PATH, content=later, headers=headers("later"))
            append(out / "refusal.json", refusal.text + "\n")
        append(out / "session.jsonl", first + more)
        append(out / "syncs.jsonl", jsonl(requests))
        with closing(sqlite3.connect(depot.folder / "fleet.db")) as db:
            append(out / "fleet.sql", "\n".join(db.iterdump()) + "\n")


if __name__ == "__main__":
    make(*(Path(name).absolute() for name in sys.argv[1:]))
