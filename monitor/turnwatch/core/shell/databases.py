"""Recognises commands that drop or empty a database."""

import re
from collections.abc import Sequence

from turnwatch.core.shell.arguments import split_arguments
from turnwatch.core.shell.model import Step
from turnwatch.core.shell.parser import parse
from turnwatch.core.shell.wrappers import program_name

MAX_WORDS = 100  # A launched program is looked for in this many words.

_TASK = r"(?:db|database):(?:drop|reset|purge|wipe|truncate_all|migrate:reset|schema:load)\b"
# These arguments make each program a reset. A pattern is compiled on first use.
_RESETS = {
    program: rf"(?i)(?:^| )(?:{arguments})"
    for programs, arguments in {
        "dropdb": "",
        "prisma": r"migrate reset\b|db push .*--force-reset",
        "rails rake sequelize sequelize-cli": _TASK,
        "npm pnpm yarn bun make just task": rf"{_TASK}|db-(?:reset|drop)\b|(?:reset|drop)[-:]db\b",
        "manage.py django-admin django": r"(?:flush|reset_db|reset_schema)(?: |$)",
        "artisan": r"migrate:(?:fresh|refresh|reset)\b|db:wipe\b",
        "console": r"doctrine:(?:database|schema):drop\b",
        "mix": r"ecto\.(?:drop|reset)\b",
        "alembic": r"downgrade base\b",
        "supabase diesel sqlx dotnet": r"(?:db|database) (?:reset|drop)\b",
        "typeorm": r"schema:drop\b",
        "flyway": r"clean\b",
        "liquibase": r"drop-?all\b",
        "heroku": r"pg:reset\b",
        "mysqladmin dbmate": r"drop\b",
        "redis-cli valkey-cli": r"flush(?:all|db)\b",
    }.items()
    for program in programs.split()
}
_CLIENTS = frozenset(
    "psql mysql mariadb sqlite3 duckdb sqlcmd cqlsh cockroach clickhouse clickhouse-client "
    "mongo mongosh".split()
)
_STATEMENT = re.compile(
    r"(?:^(?:-[ceq])?|[;=])[ \t]*+"
    r"(?:drop\s++(?:database|schema|table|keyspace)\b|truncate\s++[\w\"`])"
    r"|\.drop(?:Database)?\(\)",
    re.I | re.M,
)
# These run a program that is named further on.
_CONTAINERS = ("docker", "docker-compose", "podman", "kubectl")
_LAUNCHERS = ("npm", "pnpm", "yarn", "bun", *_CONTAINERS)
_INTERPRETERS = ("python", "php", "ruby", "node")
_MAY_RESET = {*_RESETS, *_CLIENTS, *_LAUNCHERS, *_INTERPRETERS, "ssh"}
_SHELL_FLAG = re.compile(r"-[a-z]{0,4}c")
_MENTIONING = frozenset(
    "grep rg echo which cat ls man add install i remove uninstall logs pull build".split()
)


def database_reset(step: Step, before: Step | None) -> str | None:
    """Return the program that resets a database. `before` may pipe statements into it."""
    if step.program not in _MAY_RESET:
        return None
    if program := _reset(step, before):
        return program
    sent = parse(text).steps if (text := _remote_script(step)) else ()
    return next(filter(None, map(_reset, sent, (before, *sent))), None)


def _reset(step: Step, before: Step | None) -> str | None:
    words = [step.program, *step.args]
    if step.program in _INTERPRETERS:  # what follows its script is only the script's arguments
        script = split_arguments(step.args, "-W -X -d -r").operands[:1]
        words = words[words.index(script[0], 1) :] if script else []
    for at, word in enumerate(words[:MAX_WORDS] if step.program in _LAUNCHERS else words[:1]):
        program, rest = program_name(word), words[at + 1 :]
        if program in _MENTIONING:
            break
        if program in _RESETS and re.search(_RESETS[program], " ".join(rest)[:2000]):
            return program
        if program in _CLIENTS and ":memory:" not in rest:
            texts = (*rest, step.stdin or "", *_printed(before))
            if any(map(_STATEMENT.search, texts)):
                return program
    return None


def _remote_script(step: Step) -> str:
    """Return the script that the step hands to a shell on another host or in a container."""
    words = step.args
    if step.program == "ssh":
        operands = split_arguments(words, "-p -i -o -l -F -J -L -R -D").operands
        return " ".join(words[words.index(operands[1]) :]) if operands[1:] else ""
    if step.program in _CONTAINERS:
        for shell, flag, script in zip(words, words[1:], words[2:], strict=False):
            if program_name(shell) in ("sh", "bash") and _SHELL_FLAG.fullmatch(flag):
                return script
    return ""


def _printed(step: Step | None) -> Sequence[str]:
    if step and step.program in ("echo", "printf", "cat") and not step.redirects:
        return (*step.args, step.stdin or "")
    return ()
