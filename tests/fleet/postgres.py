"""Runs a real PostgreSQL server, on loopback and in a folder of its own."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests import needs
from tests.alertmanager import free_port


class Postgres:
    def __init__(self):
        in_debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = Path(in_debian[-1] if in_debian else needs.program("initdb")).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder, self._port = Path(tempfile.mkdtemp(prefix="postgres-")), free_port()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=fleet", "--encoding=UTF8")
        self.start()

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--options", options, "--log", self._folder / "log")

    def crash(self):
        """Stops the server with no checkpoint, so that the next start is a recovery."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        """Creates an empty database, and returns its URL."""
        server, name = f"postgresql://fleet@127.0.0.1:{self._port}", f"fleet_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def close(self):
        try:
            self.crash()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        options = {"user": self._user, "cwd": self._folder, "env": {"LC_ALL": "C"}}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
