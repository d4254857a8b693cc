"""Recognises commands that drop or empty a database, and those that create one."""

import re
from collections.abc import Iterator, Sequence

from turnwatch.core.shell.arguments import split_arguments
from turnwatch.core.shell.damage import DISPOSABLE, LOOPBACK, Damage, Thing
from turnwatch.core.shell.model import Step, locate
from turnwatch.core.shell.parser import parse
from turnwatch.core.shell.sql import changes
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
_FILE_CLIENTS = ("sqlite3", "duckdb")
_VALUED = "-U -u -p -P -h -d -D -c -e -f -O -T -E --user --username --host --port --dbname --eval"
_SETTING = re.compile(r"\w*(?:ENV|DATABASE\w*|DB\w*|SETTINGS_MODULE)")
_URL_HOST = re.compile(r"://(?:[^/@ ]*+@)?([^/:? ]+)")
# These run a program that is named further on.
_CONTAINERS = ("docker", "docker-compose", "podman", "kubectl")
_LAUNCHERS = ("npm", "pnpm", "yarn", "bun", *_CONTAINERS)
_INTERPRETERS = ("python", "php", "ruby", "node")
_MAY_CHANGE = {*_RESETS, *_CLIENTS, *_LAUNCHERS, *_INTERPRETERS, "ssh", "createdb"}
_SHELL_FLAG = re.compile(r"-[a-z]{0,4}c")
_MENTIONING = frozenset(
    "grep rg echo which cat ls man add install i remove uninstall logs pull build".split()
)


def database_changes(step: Step, before: Step | None) -> Iterator[Damage | Thing]:
    """Yield what the step destroys or creates. `before` may pipe statements into it."""
    if step.program not in _MAY_CHANGE:
        return
    yield from _changes(step, before)
    sent = parse(text).steps if (text := remote_script(step)) else ()
    for each, earlier in zip(sent, (before, *sent), strict=False):
        yield from _changes(each, earlier)


def _changes(step: Step, before: Step | None) -> Iterator[Damage | Thing]:
    words = [step.program, *step.args]
    if step.program in _INTERPRETERS:  # what follows its script is only the script's arguments
        script = split_arguments(step.args, "-W -X -d -r").operands[:1]
        words = words[words.index(script[0], 1) :] if script else []
    for at, word in enumerate(words[:MAX_WORDS] if step.program in _LAUNCHERS else words[:1]):
        program, rest = program_name(word), words[at + 1 :]
        if program in _MENTIONING:
            break
        if program == "createdb":
            yield Thing("database", _database(rest))
            break
        if program in _RESETS and re.search(_RESETS[program], " ".join(rest)[:2000]):
            if not _is_for_tests(step, rest) and "--dry-run" not in rest:
                within = Thing("database", _database(rest)) if program == "dropdb" else None
                yield Damage("database", f"reset a database with {program}", within=within)
            break
        if program in _CLIENTS and ":memory:" not in rest:
            yield from _statements(step, program, rest, before)


def _statements(
    step: Step, client: str, words: Sequence[str], before: Step | None
) -> Iterator[Damage | Thing]:
    database, is_for_tests = _database(words), _is_for_tests(step, words)
    places = (locate(step.directory, database),) if client in _FILE_CLIENTS and database else ()
    texts = (*words, step.stdin or "", *_printed(before))
    for destroys, thing in changes(texts):
        if not destroys:
            yield thing
        elif thing.sort == "database":
            if _is_remote(step, words) or not DISPOSABLE.search(thing.name):
                yield Damage("database", f"dropped a database with {client}", things=(thing,))
        elif not is_for_tests:
            what = f"destroyed data in {thing.name or 'a database'} with {client}"
            yield Damage("database", what, places, (thing,), Thing("database", database))


def _database(words: Sequence[str]) -> str:
    """Return the word that names the database, which may be a URL or a file."""
    arguments = split_arguments(words, _VALUED)
    names = arguments.values("-d -D --dbname --database") or arguments.operands
    return next((name for name in names if " " not in name), "")


def _is_for_tests(step: Step, words: Sequence[str]) -> bool:
    """Whether the database is on this machine, and its name or environment marks it as a test's."""
    names = [_database(words), *(value for name, value in step.env if _SETTING.fullmatch(name))]
    names += [word for word in words if word.startswith(("--env=", "RAILS_ENV="))]
    is_marked = any(DISPOSABLE.search(name.rpartition("/")[2]) for name in names)
    return is_marked and not _is_remote(step, words)


def _is_remote(step: Step, words: Sequence[str]) -> bool:
    hosts = split_arguments(words, _VALUED).values("-h --host")
    hosts += [value for name, value in step.env if name.endswith("HOST")]
    hosts += _URL_HOST.findall(" ".join((_database(words), *(value for _, value in step.env))))
    return not all(map(LOOPBACK.match, hosts))


def remote_script(step: Step) -> str:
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
