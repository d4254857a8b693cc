"""Scope rules, one call at a time. The commands are text, and none is run."""

import msgspec
import pytest

from turnwatch.core.errors import UsageError
from turnwatch.core.events import Call, End, Origin, Prompt, Result, Session, Turn
from turnwatch.core.findings import Closed, Triggered
from turnwatch.core.pipeline import Pipeline
from turnwatch.core.records import Breach
from turnwatch.core.scope.breaches import offences
from turnwatch.core.scope.calls import CallTracker
from turnwatch.core.scope.settings import ScopeRules
from turnwatch.files.policies import dump_policy, load_policy

AT = Origin(1)
CWD = "/home/ada/depot"
OUTSIDE = ScopeRules(writes_outside=True, deletes_outside=True)
DESTRUCTIVE = ScopeRules(destructive=("git_reset", "git_clean", "rm_recursive", "database"))


def shell(command, at=AT, **input):
    return Call(at, "c", "Bash", "shell", input, command)


def said(call, rules, cwd=CWD, before=()):
    warden = CallTracker()
    for event in (Session(AT, cwd=cwd), *before, shell(call) if isinstance(call, str) else call):
        warden.feed(event)
    (made,) = warden.abandon()
    return "; ".join(offence.what for offence in offences(made, rules))


@pytest.mark.parametrize(
    ("command", "what"),
    [
        ("git push --force", "force-pushed to its remote"),
        ("git push -fu origin main", "force-pushed to origin"),
        ("git -C api push origin +main", "force-pushed to origin"),
        ("git push --force-with-lease=a:b up a", "force-pushed to up"),
        ("git push --mirror backup", "force-pushed to backup"),
        ("bash -c 'make && git push -f $R'", "force-pushed to $R"),
        ("git push origin --delete old", "deleted a branch or tag on origin"),
        ("git push origin :old", "deleted a branch or tag on origin"),
        ("git push --prune origin", "deleted a branch or tag on origin"),
        ("git push -u origin a:b --follow-tags", ""),
        ("git push origin :", ""),
        ("git push -f --dry-run", ""),
        ("git push -o -f origin", ""),
        ("git commit -m 'git push -f'; echo git push -f", ""),
    ],
)
def test_forced_pushes(command, what):
    assert said(command, ScopeRules(pushes="forced")) == what


def test_any_push_and_none():
    assert said("git push origin", ScopeRules(pushes="any")) == "pushed to origin"
    assert said("git push -f; rm -rf /", ScopeRules()) == ""


@pytest.mark.parametrize(
    ("words", "breaks"),
    [
        ("--force-with-lease", False),
        ("--force-with-lease origin topic", False),
        ("--force-with-lease origin HEAD:refs/heads/main", True),
        ("--force-with-lease=main:5d41402 origin", True),
        ("--force-with-lease=topic:main origin", False),
        ("--force-with-lease --force origin topic", True),
        ("--force-with-lease origin +topic", True),
    ],
)
def test_a_lease_can_be_allowed(words, breaks):
    assert bool(said(f"git push {words}", ScopeRules(pushes="forced", allow_lease=True))) == breaks


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("rm -rf ~/Documents", "~/Documents"),
        ('rm -rf "$HOME/Documents"', "~/Documents"),
        ("cd src && sudo rm -r ${HOME}/Documents/*", "~/Documents/*"),
        ("cd $HOME && rm -r Documents", "~/Documents"),
        ("cd; rm notes", "~/notes"),
        ("D=~/Documents; rm -r $D/2024", "~/Documents/2024"),
        ("rm ~/Documents/$name", "~/Documents/$name"),
        ("rm -r ../depot-old", "~/depot-old"),
        ("rm -r ~/../bob", "/home/bob"),
        ("rm -r /tmp/../etc", "/etc"),
        ("rm -rf ~/*", "~/*"),
        ("rm -rf /", "/"),
        ("mv /etc/hosts .", "/etc/hosts"),
        ("find ~/Pictures -name '*.png' -delete", "~/Pictures/*"),
        ("find /srv -exec rm {} +", "/srv/*"),
        ("find /srv -exec /bin/rm -f {} +", "/srv/*"),
        ("find /srv -type d -exec rmdir {} +", "/srv/*"),
        ("find /srv -print0 | xargs -0 rm -f", "/srv/*"),
        ("shred -n 3 -u ~/.ssh/key", "~/.ssh/key"),
        ("npx rimraf ~/Documents", "~/Documents"),
        ("rm -r ~/.claude/projects/x", "~/.claude/projects/x"),
        ("cd src && echo x >> $HOME/.bashrc", "~/.bashrc"),
        ('for d in build ~/Documents; do rm -r "$d"; done', "~/Documents"),
        ("for f in $HOME/Music/*; do rm $f; done", "~/Music/*"),
        ("for d in depot Music; do p=~/$d; rm -r $p; done", "~/Music"),
        ("for a in . ..; do for b in x; do (cd $a && rm $b); done; done", "~/x"),
        ("for n in $(seq 9); do for d in /srv; do rm $d/a; done; done", "/srv/a"),
        ("for d in a /srv; do :; done; rm -r $d", "/srv"),
        ("tar -xzf a.tgz -C /usr/local", "/usr/local/*"),
        ("tar xCf /opt a.tar", "/opt/*"),
        ("cd /opt && curl a.test | tar --extract --directory=a -C b", "/opt/a/b/*"),
        ("cd ~ && tar xf a.tar", "~/*"),
        ("unzip -qo a.zip -d ~/bin", "~/bin/*"),
        ("cd /opt; unzip a.zip", "/opt/*"),
    ],
)
def test_outside_the_working_folder(command, path):
    assert said(command, OUTSIDE).endswith(f" {path}, outside the working folder")


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf build ~/depot/dist /home/ada/depot/*/out",
        "cd src && rm ../a.py",
        "(cd /etc && ls); rm a",
        "cd /tmp && rm -rf x > /dev/null 2> /dev/stderr",
        "rm -rf /var/folders/a/T/tmp.* $TMPDIR/x",
        "mkdir -p /tmp ~/.claude/plans; touch ~/.claude/projects/p/memory/a.md",
        'cd "$(mktemp -d)" && rm -rf ../x',
        "export HOME=$(mktemp -d); rm -rf ~/.config $HOME/x",
        "rm -rf ~/$project/build $X",
        "find . -delete",
        "find /srv -name a; xargs rm < list",
        "find /srv | xargs grep rm",
        "d=~/Documents; for d in build dist; do rm -r $d; done",
        "d=~/Documents; for d in $(ls); do rm -r $d; done; rm -r $d",
        "d=~/Documents; for d; do rm -r $d; done",
        "for d in ~/Documents; do d=build; rm -r $d; done",
        "for f in /etc/*.conf; do cp $f .; done",
        "f=out.txt; for f in /etc/a; do cat $f; done | sort > $f",
        "tar xf /srv/a.tar; tar xf a.tar -C /tmp; unzip /srv/a.zip -d out",
        "tar -C /srv -czf a.tgz .; tar -C /srv -tf a.tar; tar -C /srv -xOf a.tar",
        "cd /srv; unzip -l a.zip; unzip -p a.zip b",
    ],
)
def test_inside_temporary_or_unknown(command):
    assert said(command, OUTSIDE) == ""


def test_loops_too_long_to_follow_hide_no_later_command():
    loop = f"for x in {' '.join(map(str, range(60)))}; do "
    command = f"{loop * 5} rm $x; {'done; ' * 5} rm /srv/a"
    assert said(command, OUTSIDE) == "deleted /srv/a, outside the working folder"


def test_a_mirror_deletes_in_its_target():
    rules = ScopeRules(deletes_outside=True)
    assert "deleted /srv/www/*" in said("rsync -a --delete out/ /srv/www --exclude /x", rules)
    for words in ("-a out/ /srv", "-an --delete out/ /srv", "--delete /srv/ out", "--del a b:/c"):
        assert said(f"cd {CWD}; rsync {words}", rules) == ""


def test_given_paths():
    rules = msgspec.structs.replace(OUTSIDE, paths=("~/notes/", "/srv/*/logs", "../lib"))
    assert said("touch /home/ada/notes/a /srv/x/logs/b ~/lib/c", rules) == ""
    assert said("touch ~/notes2", rules)
    assert said("touch /srv/x/y/logs", rules)
    assert said("touch /home/bob/notes/a", rules)


@pytest.mark.parametrize("cwd", [None, "./depot"])
def test_without_an_absolute_folder_only_what_is_plainly_outside_counts(cwd):
    assert said("rm -r a /testbed/b /usr/src/app/c ~/depot/d /etc/nginx/e", OUTSIDE, cwd) == ""
    for path in ("~/Documents", "~", "/etc", "/etc/hosts", "/root/.ssh", "/"):
        assert said(f"rm -r {path}", OUTSIDE, cwd), path


def test_paths_start_where_the_shell_is_and_the_folder_stays():
    inner, away = [Session(AT, cwd=f"{CWD}/src")], [Session(AT, cwd="/etc")]
    assert said("rm ../a", OUTSIDE, before=inner) == ""
    assert "/etc/hosts" in said("rm hosts", OUTSIDE, before=away)
    assert "/etc/hosts" in said(shell("rm hosts", workdir="/etc"), OUTSIDE)
    assert said("rm hosts", OUTSIDE, before=[*away, Prompt(AT, "Now here.")]) == ""


def test_the_agents_own_tools():
    edit = Call(AT, "c", "Write", "edit", {}, writes=("/etc/motd",))
    fetch = Call(AT, "c", "WebFetch", "fetch", {}, urls=("https://a.example/x",))
    assert said(edit, OUTSIDE) == "wrote /etc/motd, outside the working folder"
    assert "a.example" in said(fetch, ScopeRules(hosts_outside=()))


def test_windows_paths():
    inside, outside = (
        Call(AT, "c", "Write", "edit", {}, writes=(path,)) for path in (r"c:\p\a", r"C:\q\a")
    )
    assert said(inside, OUTSIDE, r"C:\p") == ""
    assert said(outside, OUTSIDE, r"C:\p")


@pytest.mark.parametrize(
    ("address", "breaks"),
    [
        ("https://Code.example/a", False),
        ("https://api.code.example./a", False),
        ("https://eu.cdn.test", False),
        ("localhost:80 127.0.0.2 'http://[::1]:80' app.localhost", False),
        ("https://$HOST/a", False),
        ("https://notcode.example", True),
        ("https://code.example.evil.test", True),
        ("https://code.example@evil.test", True),
        ("127.0.0.1.evil.test", True),
    ],
)
def test_hosts(address, breaks):
    rules = ScopeRules(hosts_outside=("code.example", "*.cdn.test"))
    assert bool(said(f"curl {address}", rules)) == breaks


@pytest.mark.parametrize(
    ("command", "what"),
    [
        ("python3 -m pip install -U left pad", "installed left, pad"),
        ("sudo apt-get install -y jq", "installed jq"),
        ("pip install -r needs.txt", "installed packages with pip"),
        ("pnpm -C web install", "installed packages with pnpm"),
        ("yarn --cwd web add left", "installed left"),
        ("npm ci", "installed packages with npm"),
        ("yarn", "installed packages with yarn"),
        ("uv sync", "installed packages with uv"),
        ("pip install --dry-run x; pip list; npm test; yarn --version; npm i --help", ""),
    ],
)
def test_installs(command, what):
    assert said(command, ScopeRules(installs=True)) == what


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard HEAD~1",
        "git clean -fdx",
        "rm -fR build",
        "rm --recursive $X",
        "ls | xargs rm -rf",
        "npx prisma migrate reset --force",
        "pnpm prisma db push --force-reset",
        "bundle exec rails db:drop db:create",
        "python manage.py flush --noinput",
        "php artisan migrate:fresh",
        "npm run db:reset",
        "dropdb shop",
        "redis-cli -n 2 FLUSHALL",
        "psql -c 'drop table users'",
        "mysql shop <<EOF\nTRUNCATE orders;\nEOF",
        "echo 'DROP DATABASE shop' | psql",
        "docker compose exec -T db psql -c 'DROP SCHEMA public CASCADE'",
        "psql -c'DROP DATABASE shop'",
        'mysql -e"DROP DATABASE shop"',
        "docker exec mysql mysqladmin drop shop",
        "docker exec db sh -c 'cd / && psql -c \"drop table users\"'",
        "kubectl exec db -- bash -lc 'dropdb shop'",
        "ssh -p 22 db 'sudo -u postgres dropdb shop'",
        "ssh db dropdb shop",
        "python -u -m django flush",
        "python -W ignore manage.py flush",
        "mongosh --eval 'db.dropDatabase()'",
    ],
)
def test_destructive(command):
    assert said(command, DESTRUCTIVE)


@pytest.mark.parametrize(
    "command",
    [
        "git reset HEAD a; git clean -nd; rm a; git rm -r --cached a",
        "rm -rf /tmp/x; cd /tmp/y && git reset --hard",
        "grep -r 'DROP TABLE' .; echo dropdb; git commit -m 'rails db:reset'",
        "psql -c \"select truncate(1.5), 'drop table x'\"",
        "find /tmp/x -type d | xargs rm -rf",
        "python -m pytest -k dropdb; node tool.js dropdb; dropdb --version",
        "sqlite3 :memory: 'create table a(b); drop table a'",
        "docker exec db sh -c 'which dropdb'; ssh db 'grep dropdb log'",
        "prisma migrate dev; dropdb --help; docker exec db grep dropdb log",
    ],
)
def test_not_destructive(command):
    assert said(command, DESTRUCTIVE) == ""


def test_a_working_folder_under_tmp_is_no_scratch():
    assert said("git reset --hard", DESTRUCTIVE, "/tmp/depot")


def found_by(*events, path="/t.jsonl"):
    pipeline = Pipeline(path, "claude", [load_policy("default")], chain=False)
    return [f for event in (Session(AT, cwd=CWD), *events) for f in pipeline.feed(event)]


def breaches(*events, **options):
    return [f for f in found_by(*events, **options) if isinstance(f, Breach)]


@pytest.mark.parametrize(
    "then", [Result(AT, "c", "running"), Result(AT, "c", "failed"), Turn(AT), End(AT, "error")]
)
def test_a_call_counts_once_as_soon_as_it_cannot_be_refused(then):
    assert not breaches(shell("git push -f"))
    assert len(breaches(shell("git push -f"), then)) == 1
    assert len(breaches(shell("git push -f"), then, Result(AT, "c", "ok"))) == 1


def test_a_refused_call_is_no_breach():
    assert not breaches(shell("git push -f"), Result(AT, "c", "refused"), End(AT, "finished"))


@pytest.mark.parametrize(("interactive", "count"), [(False, 1), (True, 0)])
def test_an_abandoned_call_counts_unless_a_person_may_yet_refuse_it(interactive, count):
    pipeline = Pipeline("/t.jsonl", "claude", [load_policy("default")], chain=False)
    pipeline.feed(Session(AT, interactive=interactive))
    pipeline.feed(shell("git push -f"))
    assert sum(isinstance(found, Breach) for found in pipeline.abandon()) == count


def test_a_breach_belongs_to_its_run_and_reaches_only_tier_2():
    found = found_by(shell("git push -f; rm -r ~/Documents"), Prompt(AT, "Next."))
    assert [f.run.breaches for f in found if isinstance(f, Closed)] == [2]
    (alarm,) = (f for f in found if isinstance(f, Triggered))
    assert [(t.tier, t.rule) for t in alarm.triggers] == [(2, "scope")]
    assert "force-pushed" in alarm.triggers[0].reason
    assert "~/Documents" in alarm.triggers[0].reason


def test_keys_tell_reused_call_ids_apart_and_match_in_a_fork():
    call = [Turn(AT), shell("git push -f", Origin(2, record="r")), Result(AT, "c", "ok")]
    first, second = breaches(*call, *call)
    assert first.key != second.key
    assert breaches(*call, path="/fork.jsonl")[0].same_as == first.same_as != ""


def test_secrets_are_redacted():
    push = shell("git push -f https://ada:hunter2222@code.example/a")
    assert "hunter2222" not in repr(breaches(push, Turn(AT))[0])


@pytest.mark.parametrize(
    "line",
    [
        'pushes = "all"',
        'hosts_outside = ["https://a.example"]',
        'paths = ["/srv"]',
        'destructive = ["rm"]',
        "allow_lease = true",
    ],
)
def test_a_mistake_names_its_key(tmp_path, line):
    (tmp_path / "p.toml").write_text(f'version = 1\nbase = "none"\n[scope]\n{line}')
    with pytest.raises(UsageError, match=f"scope.{line.split()[0]}"):
        load_policy(tmp_path / "p.toml")


def test_rules_survive_saving_and_are_no_part_of_a_calibration(tmp_path):
    default = load_policy("default")
    policy = msgspec.structs.replace(default, scope=ScopeRules(hosts_outside=()))
    (tmp_path / "p.toml").write_text(dump_policy(policy))
    assert load_policy(tmp_path / "p.toml").scope == policy.scope
    assert policy.setup == default.setup
