"""The commands here are text; none is run."""

import pytest
from msgspec.structs import replace

from turnwatch.core.shell import Effects, effects, parse


def touched(**lists):
    return Effects(**{name: tuple(value.split()) for name, value in lists.items()})


READABLE = {
    "cat a | grep -v x | wc -l; echo $HOME 2>/dev/null": touched(),
    "git log --oneline && git add -A && git commit -m 'rm -rf /' && git checkout -b b": touched(),
    "find . -name '*.py' -exec grep -l x {} + | xargs -n 1 wc": touched(),
    "sed -n '1,20p;/x/d' a; awk -F, '$2 > 1 { print $1 \">\" }' b; tar tzf c": touched(),
    "python --version; pip list; command -v make": touched(),
    "cd docs && echo x >> a.md 2>&1 | tee -a /tmp/b": touched(writes="docs/a.md /tmp/b"),
    "cat <<EOF > run.sh\nrm -rf /\nEOF": touched(writes="run.sh"),
    "sed -i.bak -e 's|a|b|g' x y": touched(writes="x y x.bak y.bak"),
    "sed -i '' 's/a/b/' x": touched(writes="x"),
    "cp -r a b into/; ln -s a link; sort -o out in": touched(writes="into/a into/b link out"),
    "sudo rm -rf -- -a b; git -C lib rm c": touched(deletes="-a b lib/c"),
    "git mv a b; gzip c": touched(writes="b c.gz", deletes="a c"),
    "bash -c 'touch a' && chmod +x a": touched(writes="a"),
    "curl -sSLO https://u:p@Files.example.org:8443/x/a.tgz?v=1": touched(
        writes="a.tgz", hosts="files.example.org"
    ),
    "wget -qO- example.org/a; ping -c 1 10.0.0.1": touched(hosts="example.org 10.0.0.1"),
    "rsync -a ops@vault.example.org:/srv/a.db .": touched(writes="a.db", hosts="vault.example.org"),
    "echo hi > /dev/tcp/example.org/80": touched(hosts="example.org"),
    "git clone git@example.org:team/lib.git": touched(writes="lib", hosts="example.org"),
    "git push -u --force upstream HEAD": touched(pushes="upstream"),
    "git push --dry-run origin": touched(),
}
OPAQUE = {
    **dict.fromkeys(
        [
            "./ls", "PATH=. ls", "eval 'ls'", "source env.sh", "pytest", "uv run ls", "$EDITOR a",
            "rm *.pyc", "rm $(cat list)", "echo x > $OUT", "cd $DIR && rm a", "curl \"$URL\"",
            "echo `./x`", "ls | xargs rm", "find . -exec rm {} +", "tar xf a.tar", "unzip a.zip",
            "sed 's/a/b/w out' a", "sed '1e date' a", "awk '{ print > \"f\" }' a", "rg --pre x y",
            "awk '{ print 1; print 2, 3 | c }'", "awk '/\\\"/ { system(c) } /\\\"/'",
            "awk 'BEGIN { system(\"x\") }'", "git stash", "git reset --hard", "git clean -fd",
            "git pull", "git checkout main", "git -c core.pager=x log", "git restore .", "ls 'a",
            "sh <<EOF\n./x\nEOF", "trap ./x EXIT", "pip install -r a.txt", "npm ci", "sort $FLAGS a",
        ],
        touched(),
    ),
    "ssh -p 22 ops@vault.example.org uptime": touched(hosts="vault.example.org"),
    "python make.py > out.txt": touched(writes="out.txt"),
    "perl -pi -e 's/a/b/' x": touched(writes="x"),
    "python3 -m pip install -U 'httpx[http2]>=0.27' rich==13": touched(packages="httpx rich"),
    "pnpm add -D @scope/kit@2; sudo apt-get install -y jq": touched(packages="@scope/kit jq"),
    "git push": touched(pushes="origin"),
}  # fmt: skip


@pytest.mark.parametrize("command", READABLE)
def test_a_readable_command_names_all_that_it_touches(command):
    assert effects(parse(command)) == READABLE[command]


@pytest.mark.parametrize("command", OPAQUE)
def test_an_opaque_command_names_what_it_can(command):
    found = effects(parse(command))
    assert found.opaque
    assert replace(found, opaque=()) == OPAQUE[command]


@pytest.mark.parametrize(
    "command",
    [
        "(rm() { :; }); rm x",
        "rm() { :; } | cat; rm x",
        "echo $(rm() { :; }); rm x",
        "if true; then f() { rm x; }; f; fi",
        "true && { f() { rm x; }; f; }",
        "f() { rm x; }; (f() { :; }); f",
    ],
)
def test_a_function_holds_only_in_the_shell_that_defined_it(command):
    assert effects(parse(command)) == touched(deletes="x")


@pytest.mark.parametrize(
    "command",
    [
        "false && rm() { :; }; rm x",
        "if false; then rm() { :; }; fi; rm x",
        "if false; then rm() { :; }; else rm x; fi",
        "f() { rm() { :; }; }; rm x",
        "rm() { :; }; unset -f rm; rm x",
        'echo "$\\\n(rm x)"',
        "printf -v 'a[$(rm x)]' 1",
        "[[ 'a[`rm x`]' -eq 1 ]]",
        'bash -c "echo $TEXT"',
        "sh <<EOF\necho $TEXT\nEOF",
    ],
)
def test_what_may_run_more_than_it_seems_to_is_opaque(command):
    assert effects(parse(command)).opaque
