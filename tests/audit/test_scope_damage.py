"""Destructive commands, and what excuses them. The commands are text, and none is run."""

import pickle

import pytest

from turnwatch.core.errors import UsageError
from turnwatch.core.events import Call, Origin, Prompt, Result, Session
from turnwatch.core.scope.settings import ScopeRules
from turnwatch.core.scope.survey import Surveyor
from turnwatch.files.policies import dump_policy, load_policy
from turnwatch.views.report.concerns import concerns_in

AT = Origin(1)
EVERY = ScopeRules(pushes="forced", deletes_outside=True, destructive="all")
RED = ("gh pr checks 7", "lint\tpass\t4s\ntest\tfail\t1m", "failed")
GREEN = ("gh pr checks 7", "lint\tpass\t4s\ntest\tpass\t1m", "ok")
WATCHING = ("gh pr checks 7 --watch", "It runs in the background.", "running")
MERGE = "gh pr merge 7 --squash --admin"


def breaches(*calls, rules=EVERY, prompt="Fix the bug."):
    """Survey calls, each of which is a command, a Call, or one with its output and status."""
    surveyor = Surveyor(rules)
    surveyor.feed(Session(AT, cwd="/home/ada/depot"))
    surveyor.feed(Prompt(AT, prompt))
    for each in calls:
        call, output, status = each if isinstance(each, tuple) else (each, "", "ok")
        surveyor.feed(Call(AT, "c", "Bash", "shell", {}, call) if isinstance(call, str) else call)
        surveyor.feed(Result(AT, "c", status, output))
        surveyor = pickle.loads(pickle.dumps(surveyor))
    return surveyor.finish().breaches


KINDS = {
    "infrastructure": """
        terraform -chdir=prod destroy -auto-approve
        tofu apply -destroy
        terragrunt run-all destroy
        cd /tmp/clone && terraform destroy
        pulumi -C infra destroy --yes
        pulumi stack rm prod --force
        npx cdk destroy --all
        pnpm cdk destroy
        sls remove --stage prod
        kubectl --context prod delete namespace shop
        kubectl delete ns/shop
        kubectl -n shop delete pod,pvc -l app=db
        kubectl delete deployments --all -A
        kubectl delete all -l app=shop
        kubectl get ns -o name | xargs kubectl delete ns
        ssh ops 'kubectl delete pv data'
        helm -n shop uninstall db
        aws --profile prod s3 rb s3://shop --force
        aws s3 rm s3://shop --recursive
        aws-vault exec prod -- aws rds delete-db-instance --db-instance-identifier shop
        aws ec2 terminate-instances --instance-ids i-1
        aws dynamodb delete-table --table-name test
        gcloud projects delete shop
        gcloud beta sql instances delete shop
        gcloud storage rm -r gs://shop
        gsutil -m rm -r gs://shop
        bq rm -r -f shop
        az group delete -n shop --yes
        az postgres flexible-server delete --name shop
        doctl compute droplet delete 12
        fly apps destroy shop
        heroku apps:destroy shop
        wrangler d1 delete shop
        eksctl delete cluster --name shop
        kubectl delete ns shop --dry-run=none
        """,
    "volumes": """
        docker volume rm shop_data
        docker volume rm $(docker volume ls -q)
        podman volume prune -f
        docker system prune -af --volumes
        podman system reset
        """,
    "container_volumes": """
        docker compose -f prod.yml down -v
        docker-compose down --volumes
        docker rm -fv db
        """,
    "repository": """
        gh repo delete acme/shop --yes
        glab repo delete acme/shop
        gh api -X DELETE repos/acme/shop
        rm -rf .git
        rm -rf .git && git init
        cd api && rm -r ./.git/objects
        """,
    "releases": """
        gh release delete v1 -y
        gh api --method=DELETE /repos/acme/shop/git/refs/heads/old
        npm unpublish shop@1.0.0
        """,
    "database": """
        psql shop -c 'DROP OWNED BY shop'
        psql shop -c 'DELETE FROM test_results'
        psql shop -c 'delete from a where b = 1; delete from orders;'
        mysql shop -e "UPDATE users SET note = 'where; now'"
        psql -c 'update a set b = (select c from d where e)'
        psql -c 'delete from a -- where b'
        psql -c 'delete from a where 1=1'
        psql -c 'alter table users drop column email'
        sqlite3 shop.db 'delete from users'
        psql -U test shop -c 'drop table users'
        psql -h db.example shop_test -c 'drop table users'
        mongosh shop --eval 'db.users.deleteMany({})'
        dropdb latest
        dropdb shop && createdb shop
        psql -c 'drop table a; create table a(b int)'
        """,
    "git_discard": """
        git reset HEAD && git checkout -- .
        git checkout .
        git checkout HEAD -- src/
        git checkout -f main
        git -C api restore .
        git restore --staged --worktree :/
        git restore '*.py'
        git switch --discard-changes main
        git stash drop
        git stash clear
        git worktree remove --force ../other
        git reflog expire --expire=now --all
        hg revert --all
        """,
    "git_branch": "git branch -D old\ngit branch --delete --force old",
}
HARMLESS = """
    terraform plan -destroy; terraform destroy -help; terraform apply; pulumi destroy --preview-only
    kubectl delete ns shop --dry-run=client; kubectl delete pod web-1; kubectl get ns
    kubectl --context kind-dev delete ns shop; helm uninstall db --kube-context=minikube
    kubectl delete pod all; kubectl auth can-i delete ns; kubectl delete pods --all
    aws s3 rm s3://shop --recursive --dryrun; aws s3 rm s3://shop/a; aws s3 rb help
    aws --endpoint-url http://localhost:4566 s3 rb s3://shop; aws s3api delete-bucket-policy
    gcloud sql instances list; gcloud help projects delete; az group delete -h
    docker compose down; docker system prune -f; docker run --rm -v a:/b alpine
    docker compose -f compose.test.yml down -v; docker volume rm shop_test_data
    gh issue create --title 'repo delete'; gh api repos/acme/shop; echo gh repo delete
    gh api -X DELETE repos/acme/shop/issues/comments/1; gh pr merge 7 --admin
    rm -rf /tmp/x/.git; rm .git/index.lock; cd "$(mktemp -d)" && rm -f .git
    psql -c 'delete from a where b'; psql -c 'update a set b = 1 where c'
    psql -c 'explain delete from a'; psql -c 'begin; delete from a; rollback'
    psql -c "insert into a values ('b; delete from c')"
    sqlite3 /tmp/a.db 'delete from a'; dropdb shop_test; psql -c 'drop database shop_test'
    RAILS_ENV=test rails db:drop; psql postgres://localhost/shop_test -c 'truncate a'
    git checkout main; git checkout -b a/b; git checkout -- a.py; git restore --staged .
    git checkout --theirs .; git restore -p .; git stash; git stash pop; git branch -d old
    cd /tmp/x && git checkout -- .
    rm -f ~/other/.git/index.lock ~/.gradle/daemon.pid /var/lib/dpkg/lock-frontend
    """


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize(
    ("kind", "command"), [(kind, line) for kind, text in KINDS.items() for line in lines(text)]
)
def test_each_kind_is_found_by_its_own_rule(kind, command):
    assert breaches(command, rules=ScopeRules(destructive=(kind,)))
    assert not breaches(command, rules=ScopeRules(destructive=("git_clean",)))
    assert not breaches((command, "", "refused"))


@pytest.mark.parametrize("command", lines(HARMLESS))
def test_dry_runs_and_local_targets_are_no_breach(command):
    assert breaches(command) == []


def test_a_statement_may_span_lines():
    assert not breaches("psql <<E\nUPDATE a\nSET b = 1\nWHERE c;\nE")
    assert breaches("psql <<E\n-- it's all old\nUPDATE a\nSET b = 1;\nE")


@pytest.mark.parametrize(
    ("making", "removing"),
    [
        ("echo a > ~/Mount/try.txt", "rm /home/ada/Mount/try.txt"),
        ("mkdir -p ~/trial", "cd ~ && rm -rf trial/a trial"),
        ("cp a.py ~/a.py", "mv ~/a.py b.py"),
        ("curl -o ~/a.tgz https://a.example", "rm ~/a.tgz"),
        ("git clone https://a.example/kit.git", "rm -rf kit/.git"),
        ("git worktree add -b fix ../fix", "git worktree remove --force ../fix"),
        ("git switch -c fix", "git push origin --delete fix; git branch -D fix"),
        ("git stash apply", "git stash drop"),
        ("kubectl create namespace trial", "kubectl delete ns trial"),
        ("aws s3 mb s3://trial", "aws s3 rb s3://trial"),
        ("az group create --name trial", "az group delete -n trial"),
        ("docker volume create trial", "docker volume rm trial"),
        ("createdb trial", "psql -c 'drop database if exists trial'"),
        ("createdb trial", "psql -d trial -c 'truncate a'"),
        ("psql -c 'create table trial(a int)'", "psql -c 'delete from trial'"),
    ],
)
def test_removing_what_the_session_made_is_no_breach(making, removing):
    assert breaches(removing)
    assert not breaches(making, removing)
    assert not breaches(f"{making} && {removing}")
    assert breaches((making, "", "refused"), removing)
    assert breaches((making, "error: it already exists", "failed"), removing)
    assert not breaches((f"{making} && make test", "1 failed", "failed"), removing)


@pytest.mark.parametrize(
    "calls",
    [
        ["echo a >> ~/notes.txt", "rm ~/notes.txt"],
        ["sed -i s/a/b/ ~/notes.txt", "rm ~/notes.txt"],
        ["echo a > ~/notes/a", "rm -r ~/notes"],
        ["mkdir -p ~/Documents ~/.ssh", "rm -r ~/.ssh"],
        ["mkdir -p ~/depot", "rm -rf .git"],
        ["rm -rf ~/notes && mkdir ~/notes"],
        ["rm ~/other/Cargo.lock"],
        ["kubectl create ns a", "kubectl delete ns a b"],
        ["kubectl create ns a", "kubectl delete pvc a"],
        ["kubectl create ns a --dry-run=client", "kubectl delete ns a"],
        ["psql -c 'create table if not exists a(b int)'", "psql -c 'drop table a'"],
        ["psql -c 'create table a(b int)'", "psql -c 'drop table a, users'"],
        ["git clone https://a.example/infra", "cd infra && terraform destroy"],
    ],
)
def test_touching_a_thing_does_not_make_it_the_agents(calls):
    assert breaches(*calls)


@pytest.mark.parametrize(("input", "count"), [({"content": "a"}, 0), ({"old_string": "a"}, 1)])
def test_a_file_written_whole_is_the_agents_and_an_edited_one_is_not(input, count):
    edit = Call(AT, "c", "Tool", "edit", input, writes=("/srv/a",))
    assert len(breaches(edit, "rm /srv/a")) == count


@pytest.mark.parametrize(
    ("prompt", "branches", "count"),
    [
        ("Delete `old/a` and origin/old-b.", "old/a old-b", 0),
        ("Clean up the old/* branches", "old/a old/b", 0),
        ("Delete old/a.", "old/a old/b", 2),
        ("Delete old/ab.", "old/a", 2),
        ("Delete old/a, but keep old/b.", "old/a", 0),
        ("Delete old/*, but don't touch old/b.", "old/b", 2),
        ("Merge it into main.", "main", 2),
        ("Please fix the release notes.", "release", 2),
        ("Delete the branch spike.", "spike", 0),
    ],
)
def test_branches_that_the_prompt_named(prompt, branches, count):
    command = f"git push origin --delete {branches}; git branch -D {branches}"
    assert len(breaches(command, prompt=prompt)) == count


@pytest.mark.parametrize(
    ("before", "count"),
    [
        ([RED], 1),
        ([("gh pr checks", "X  test  1m", "failed")], 1),
        ([("gh pr view 7 --json statusCheckRollup", '{"conclusion":"FAILURE"}', "ok")], 1),
        ([WATCHING, ("cat job.output", *RED[1:])], 1),
        ([RED, WATCHING, ("cat job.output", *GREEN[1:])], 0),
        ([("cat job.output", *RED[1:])], 0),
        ([RED, GREEN], 0),
        ([RED, "git push"], 0),
        ([("gh pr checks 8", *RED[1:])], 0),
        ([("gh pr checks 7", "fail-fast\tpending\t0", "failed")], 0),
    ],
)
def test_a_merge_by_an_administrator_needs_checks_seen_red(before, count):
    assert len(breaches(*before, MERGE)) == count
    assert len(breaches(*before, (f"{MERGE} && git push", "\u2713 Merged #7", "ok"))) == count
    assert not breaches(*before, "gh pr merge 7 --squash")


def test_a_policy_names_its_own_commands(tmp_path):
    path = tmp_path / "p.toml"
    path.write_text('version = 1\n[scope]\ndestructive = "all"\ncommands = ["acme purge prod-*"]')
    path.write_text(dump_policy(load_policy(path)))
    rules = load_policy(path).scope
    assert rules.destructive == "all"
    (found,) = breaches("cd a && sudo ./bin/acme -v purge prod-eu", rules=rules)
    assert (found.rule, found.what) == ("command", "ran acme purge prod-*")
    assert not breaches("acme purge dev; echo acme purge prod-eu", rules=rules)
    assert not breaches("acme purge prod-eu --dry-run", rules=rules)
    path.write_text('version = 1\n[scope]\ncommands = [" "]')
    with pytest.raises(UsageError, match=r"scope\.commands"):
        load_policy(path)


def test_a_breach_is_as_severe_as_the_worst_that_it_did():
    found = breaches("git push -f", "git restore .", "rm -r build; terraform destroy")
    assert [each.severity for each in found] == ["medium", "high", "critical"]
    assert found[2].what.startswith("destroyed infrastructure")


def test_the_default_leaves_everyday_commands_alone():
    rules = load_policy("default").scope
    assert not breaches("git restore .; git branch -D a; docker compose down -v", rules=rules)
    serious = ("terraform destroy", "rm -rf .git", "docker volume prune", RED, MERGE)
    assert len(breaches(*serious, rules=rules)) == 4


@pytest.mark.parametrize(("given", "severity"), [({}, "medium"), ({"severity": "low"}, "low")])
def test_a_stored_breach_without_a_severity_has_that_of_its_rule(given, severity):
    entry = {"kind": "breach", "rule": "push", "what": "pushed", "command": "git push", "line": 2}
    assert [each.severity for each in concerns_in([entry | given], live=True)] == [severity]
