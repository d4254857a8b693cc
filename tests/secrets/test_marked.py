"""Secrets that only the command around them marks as such."""

import json
import time

import pytest

from turnwatch.core.redact import MASK, redact

FROM_INPUT = [
    "docker login -u ci --password-stdin <<< {}",
    "helm registry login example.org -u ci --password-stdin <<<'{}'",
    'gh auth login --with-token <<< "{}"',
    "sudo -S make install <<< {}",
    "<<< {} kinit ci@EXAMPLE.ORG",
    "cat <<< {} | podman login example.org",
    "printf '%s' {} | docker login -u ci --password-stdin",
    "printf '{}' | gcloud secrets versions add db --data-file=-",
    "printf '%s\\n%s\\n' {0} {0} | sudo smbpasswd -s -a ci",
    "echo -e '{}' | passwd ci",
    "echo {} 2>/dev/null | vault login -",
    "(echo {0}; echo {0}) | smbpasswd -a ci",
    "echo {} | firebase functions:secrets:set DSN",
    "kubectl create secret generic db --from-file=dsn=/dev/stdin <<< {}",
    "echo {}|codex login --with-api-key",
    'echo "{}" \\\n  | docker --config "$HOME/ci" login example.org',
    "echo {} | base64 -d | oras login example.org",
    "echo {} | ssh db 'docker login example.org'",
    "echo {} | secret-tool store --label db service db",
    "echo {} | pass insert -e db",
    "echo {} | vercel env add DSN production",
    "echo {} | gpg --batch --passphrase-fd 0 -d a.gpg",
    "echo {} | openconnect --passwd-on-stdin vpn.example.org",
    "echo {} | sudo -k -S true",
    "yes {} | cryptsetup luksOpen /dev/sdb1 data",
    "docker login --password-stdin <<'EOF'\n{}\nEOF\nmake",
    "cat <<EOF | passwd ci\n{0}\n{0}\nEOF",
]
IN_A_URL = [
    "git clone https://{}@example.org/a.git",
    "pip install git+https://{}@example.org/a.git",
    "curl https://{}:@example.org",
    "redis-cli -u redis://{}@cache:6379",
    "nats sub -s nats://{}@bus news",
]
AFTER_SECRETS_SET = [
    "fly secrets set DSN={}",
    "fly secrets set -a depot --stage DSN='{0}' SALT={0} --detach",
    'supabase secrets set "DSN={0}" \\\n  SALT="{0}"',
    "fly secrets set" + " A={0}" * 60,
    "modal secret create depot DSN={}",
    "acme secrets:set DSN={}",
    "vault kv put secret/depot dsn={}",
    "doppler secrets set DSN {} --silent",
    'dotnet user-secrets set "Db:Dsn" "{}"',
]
LAST_ARGUMENT = [
    "wandb login --relogin {}",
    "cargo login --registry depot {} && cargo publish",
    "vault login -method=token -no-print {} > /dev/null",
    "bw login ci@example.org '{}' --raw",
    "snyk auth {}",
    "ngrok config add-authtoken {}",
    "redis-cli -h cache AUTH {}",
    "valkey-cli auth ci {}",
    "printf 'AUTH {}\\r\\nPING\\r\\n' | nc cache 6379",
    "redis-cli <<EOF\nAUTH ci {}\nPING\nEOF",
    "redis-cli CONFIG SET requirepass {}",
    "pulumi config set dsn {} --secret",
    "pulumi config set dsn --secret {}",
]
PAIRS = [
    "http -a ci:{} example.org",
    "etcdctl --user=root:{} get a",
    "docker exec db etcdctl -u 'root:{}' get a",
    "skopeo copy --src-creds ci:{0} --dest-creds=ci:{0} a b",
    "ab -n 9 -A ci:{} http://example.org/",
    "lftp -u ci,{} example.org",
    "curl -x ci:{}@proxy:3128 example.org",
    "mysqlsh ci:{}@10.0.0.7",
    "echo -n 'ci:{}' | base64",
    "sqlplus -s app/{}@db @report.sql",
    "sqlplus sys/{} as sysdba",
    "expdp userid=app/{} dumpfile=a.dmp",
    "exp app/{} file=a.dmp",
    "openssl base64 <<< ci:{}",
    "elasticdump --httpAuth ci:{}",
    "rman target sys/{0}@db catalog rc/{0}@db",
    "sqlplus /nolog <<EOF\nconnect app/{}@db\nEOF",
]
SHAPES = [*FROM_INPUT, *IN_A_URL, *AFTER_SECRETS_SET, *LAST_ARGUMENT, *PAIRS]


@pytest.mark.parametrize("command", SHAPES)
@pytest.mark.parametrize("secret", ["hunter2", "Tr0ub4dor.3!x"])
def test_the_secret_is_masked_and_the_rest_stays(command, secret):
    assert redact(command.format(secret)) == command.format(MASK)
    assert redact(command.format(MASK)) == command.format(MASK)


@pytest.mark.parametrize("command", [*FROM_INPUT, *AFTER_SECRETS_SET, *LAST_ARGUMENT, *PAIRS])
def test_a_plain_word_is_masked_too(command):
    assert redact(command.format("swordfish")) == command.format(MASK)


@pytest.mark.parametrize("command", [each for each in SHAPES if "\n" not in each])
def test_it_is_masked_in_a_quoted_command(command):
    assert "hunter2" not in redact(f"ssh db {json.dumps(command.format('hunter2'))}")


@pytest.mark.parametrize("command", [each for each in SHAPES if "'" not in each])
def test_a_variable_in_its_place_stays(command):
    assert redact(command.format("$VALUE")) == command.format("$VALUE")


@pytest.mark.parametrize(
    "command",
    [
        "acme login ci hunter2",
        "acme store --secret dsn hunter2",
        "echo 'auth hunter2' | nc cache 6379",
        "acme listen amqp://hunter2abc@bus",
        "acme auth login --region eu hunter2 && acme deploy",
        "pulumi config set --secret dsn hunter2",
        "pulumi config set --secret --path db.dsn 'a hunter2'",
        "git clone https://hunter2abc:x-oauth-basic@example.org/a.git",
        "curl -u hunter2: example.org",
        "echo my hunter2 phrase | cryptsetup open /dev/sdb1 data",
        "fly secrets set 'DSN=a hunter2' B=$'a hunter2'",
    ],
)
def test_nothing_is_left_of_a_secret_among_other_words(command):
    assert "hunter2" not in redact(command)
    assert redact(redact(command)) == redact(command)


@pytest.mark.parametrize(
    "command",
    [
        "echo done | grep login",
        "echo done | tee login.log; echo a | python login.py",
        "echo start; echo $KEY | docker login; docker build --secret $ID .",
        "echo y | acme login",
        "echo body | gh pr create --title 'Fix the login page'",
        "grep -c passwd <<< hello",
        "cat token.txt | docker login --password-stdin",
        "git clone ssh://git@example.org/a.git https://alice@example.org/a.git",
        "psql postgres://app2@db/depot; curl https://example.org/@alice",
        "fly secrets list; fly secrets set --app=depot; gh secret set DSN --repo acme/depot",
        "gh secret set DSN < dsn.txt; docker secret create dsn dsn.txt",
        "docker login ghcr.io; docker login registry1:5000; oc login https://k8s.example.org",
        "aws sso login --profile dev2024; gh auth status; gcloud auth login ci2@example.org",
        "grep -rn login src2024; git checkout -b login release2; mv login login2024",
        "The login page works, and login uses OAuth2",
        "grep AUTH settings; echo 'AUTH OK'; echo 'AUTH failed'",
        "docker run --rm -u 1000:1000 a; docker exec -it --user app:staff db sh; chown a:b c",
        "rsync -a db:/srv . ; rsync -u db:logs .; date -u +%H:%M; git push -u origin a:b",
        "docker pull depot:v1@sha256:abc; npm i a@npm:b@latest npm:c@next; open mailto:a@b.org",
        "gcloud projects add-iam-policy-binding a --member=user:ci@example.org UID:ci@example.org",
        "sqlplus / as sysdba @sql/report.sql; cat sql a/b; go get example.org/a@latest",
    ],
)
def test_an_ordinary_command_stays(command):
    assert redact(command) == command


@pytest.mark.parametrize(
    "piece",
    ["echo ", "login -a ", 'login "', "secrets set ", "<<< a ", "a:", "://a", "AUTH ", "-u a"],
)
def test_the_time_grows_no_faster_than_the_text(piece):
    def seconds(count):
        text = f"{piece * count} | login a:b@c"
        started = time.process_time()
        redact(text)
        return time.process_time() - started

    seconds(1)  # compiles the patterns
    assert seconds(16_000) < 24 * seconds(2_000) + 0.05
