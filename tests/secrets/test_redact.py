import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnwatch.core import redact as redact_module
from turnwatch.core.redact import MASK, _Draft, redact
from turnwatch.core.secret_patterns import EDITIONS


def drawn(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


SECRET = drawn(36)
HEX = drawn(64, "0123456789abcdef")


@pytest.mark.parametrize(
    "command",
    [
        "export OPENAI_API_KEY={}",
        "DB_PASSWORD='{}' ./migrate",
        "git clone https://ci:{}@example.org/a.git",
        'curl -H "Authorization: Bearer {}" example.org',
        "curl -u ci:{} example.org",
        "curl 'example.org/?a=1&access_token={}'",
        "mysql -u root -p{}",
        "docker login --password {}",
        "echo ghp_{}",
        'echo \'{{"client_secret": "{}"}}\'',
        "cat <<EOF\n-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\nEOF",
    ],
)
def test_a_secret_is_masked_and_the_rest_stays(command):
    masked = redact(command.format(SECRET))
    assert SECRET not in masked
    assert masked.startswith(command[:4])


@pytest.mark.parametrize(
    "command",
    [
        "git show 5d41402abc4b2a76b9719d911017c592aaaaaaaa",
        "grep -rn password src",
        "mkdir -p out",
        "pytest -k token",
    ],
)
def test_an_ordinary_command_is_unchanged(command):
    assert redact(command) == command


@pytest.mark.parametrize(
    "command",
    [
        "API_KEY_PROD={} ./deploy",
        "export GITHUB_TOKEN_2={}",
        "export DB_PASSWORD_STAGING_EU='{}'",
        "export TOKEN2={}",
        'echo \'{{"api_key_prod": "{}"}}\'',
        "gh secret set DEPLOY --body {}",
        "gh  secret  set DEPLOY --body {}",
        "gh secret set DEPLOY -b'{}' --repo acme/depot",
        "psql -c \"ALTER USER app WITH ENCRYPTED PASSWORD '{}'\"",
        "mysql -e \"create user app identified by '{}'\"",
        "twine upload -u __token__ -p {} dist/*",
        "twine upload -p{} dist/*",
        "deploy --api_key_prod {}",
        "mysql -h db \\\n  -u root \\\n  -p{} depot",
        "curl example.org \\\n  -u ci:{}",
        "psql -c 'ALTER ROLE app PASSWORD '\"'\"'{}'\"'\"",
        "mysql -e \"SET PASSWORD = PASSWORD('{}')\"",
        "echo -n {} | gh secret set DEPLOY",
        "printf '%s' '{}' | npx wrangler secret put DEPLOY",
        "echo {} | sudo -S make install",
        "sqlcmd -U sa -P {}",
        "ldapsearch -x -w {} uid=7",
        "keytool -list -storepass {}",
        "aws secretsmanager put-secret-value --secret-string {}",
        "kubectl create secret generic db --from-literal=dsn={}",
        "echo machine example.org login ci password {} > .netrc",
        "ConvertTo-SecureString '{}' -AsPlainText",
        "<server><password>{}</password></server>",
        "db_password_prod={} ./deploy",
        "DB_PASS_PROD={0} GH_PAT_CI={0} PASSPHRASE_OLD={0} DB_PW={0} PASS={0} ./deploy",
        "deploy --api-key-prod {0} --token-2={0}",
        '{{"apiKeyProd": "{}"}}',
        'gh -R acme/depot secret set DEPLOY <<< "{}"',
        "gh secret set DEPLOY --body  {}",
        "printf '%s\\n' {} | gh secret set DEPLOY",
        "kubectl create secret generic db" + " --from-literal=a={0}" * 30,
        "kubectl create secret generic db --from-literal='dsn={}'",
        "keytool -storepass {0} -keypass {0}",
        "curl -u ci:{0} -U proxy:{0} --oauth2-bearer {0} example.org",
        "uv publish -t {0}; poetry publish -u ci -p {0}; poetry config pypi-token.pypi {0}",
        "CREATE ROLE app LOGIN PASSWORD\n  '{}';",
        "ALTER ROLE app PASSWORD $${}$$",
        "CREATE LOGIN app WITH PASSWORD = N'{}'",
        "SET PASSWORD FOR 'app'@'db' = '{}'",
        "mysql -e 'CREATE USER app IDENTIFIED BY \"{}\"'",
        "CREATE USER app IDENTIFIED BY {};",
        "mysqladmin -u root password {}",
        "migrate 'root:{0}@tcp(db:3306)/depot' jdbc:oracle:thin:app/{0}@db 'Server=db;Pwd={0};'",
        "htpasswd -b users ci {}",
        "docker login -u ci -p{}",
        "smbclient -U ci%{} //files/depot",
        "vault login {}",
        "API_KEY_PROD_EU_WEST_1={0} API_KEY__PROD={0} GH_PAT_DEPLOY={0} DB_PWD_REPLICA={0} make",
        "DB_PASSWORD_APP_USER={0} TF_VAR_db_password_replica={0} github_token_backup={0} make",
        "DB_PASSWORD=${{DB_PASSWORD:-{0}}} make; : ${{API_KEY_2:={0}}}",
    ],
)
def test_a_plain_password_is_known_by_where_it_stands(command):
    assert redact(command.format("swordfish")) == command.format(MASK)


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        ("ALTER ROLE app PASSWORD '{}'", "sword''fish"),
        ("psql postgres://app:{}@db/depot", "sword/fish"),
        ("curl --user 'ci:{}' example.org", "sword fish"),
    ],
)
def test_a_password_is_masked_to_its_end(command, secret):
    assert redact(command.format(secret)) == command.format(MASK)


@pytest.mark.parametrize(
    "command",
    [
        "TOKEN_FILE=/run/secrets/token ./deploy",
        "MAX_TOKEN_COUNT=4096 PASSWORD_MIN_LENGTH=12 pytest",
        "API_KEY_PROD=$VAULT_KEY ./deploy",
        "tokenizer=bert python train.py --token_ids_path=ids.json",
        'gh secret set DEPLOY --body "$KEY"',
        "gh pr create --body hello",
        "echo ${TOKEN_FILE:-token.txt} ${API_KEY:-} ${API_KEY:-$OTHER} ${API_KEY:+set}",
        "echo ${GITHUB_TOKEN:-unset} ${OPENAI_API_KEY:-not set} ${USE_TOKEN:-false}",
        "SECOND_PASS_MODEL=gpt-4o FILE_PAT_GLOB=*.py make",
        """echo '{"confirm_password_label": "Confirm password"}'""",
        "python -c 'train(pad_token_ids=ids, max_token_count=n)'",
        "docker run --name login-service -p 8080:80 depot; pytest tests/login/ -p no:warnings",
        "SORT_KEY_ORDER=asc CACHE_KEY_V2=build make",
        "vault login -method=oidc; cargo publish -p depot",
        "kubectl create configmap db --from-literal=mode=fast",
        "psql postgres://db:5432/depot?user=ci@example.org",
        "USE_TOKEN_CACHE=true TOKEN_RETRIES=3 SECRET_KEY_FALLBACKS=[] pytest",
        "docker compose -p depot up; zip -r out.zip src; mysql -P 3306",
        "go test -run Test_ParseConfigWithUTF8EncodingAndHTTP2Headers",
        "git checkout depot-" + HEX[:40],
        "docker pull depot@sha256:" + HEX,
        "grep sha512-" + drawn(86) + " package-lock.json",
        "ls run-3f2a9c1e-7b4d-4e8a-9c3b-5d1e7f2a8b6c",
        "git switch fix-api-v2-rate-limit-3fa2b1c4",
        "git switch feat-ABC-123-fix-v2-k8s-s3-e2e-i18n-retry-3fa2b1c4",
        "kubectl logs api-3f2a9c1e-7b4d-4e8a-9c3b-5d1e7f2a8b6c",
        "sorted(rows, key=weight_of_parcel_in_grams_2)",
    ],
)
def test_what_is_only_about_a_secret_is_unchanged(command):
    assert redact(command) == command


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("./deploy acme_{}", SECRET),
        ("./deploy acme-v2-{}", drawn(48)),
        ("./deploy acme_{}", HEX),
        ("./deploy acme_live_{}", HEX[:32]),
        ("acme_key = '{}'", HEX[:32]),
        ("Subscription-Key: {}", HEX[:32]),
        ("API secret\n{}", SECRET),
        ("curl https://example.org/hooks/{}", SECRET),
        ("curl https://example.org/run?code={}", SECRET),
        ("usermod -p '$6${}' app", f"{drawn(8)}${drawn(86)}"),
    ],
)
def test_a_random_value_is_masked_on_a_slighter_sign(text, secret):
    assert redact(text.format(secret)) == text.format(MASK)


def test_a_private_key_in_several_strings_is_masked():
    lines = ["-----BEGIN PRIVATE KEY-----", drawn(64), drawn(63), "-----END PRIVATE KEY-----"]
    masked = redact(" +\n".join(f'"{line}\\n"' for line in lines))
    assert [line in masked for line in lines] == [True, False, False, True]


@pytest.mark.parametrize("prefix", ["call_", "toolu_01", "toolu_bdrk_01", "msg_", "chatcmpl-tool-"])
def test_the_ids_that_pair_calls_with_results_stay(prefix):
    assert redact(prefix + drawn(48)) == prefix + drawn(48)


NAMES = "TOKEN x.pass a-auth _pwd sshpass Api.Key master_key_base A_KEY_B A_PAT ;Pwd PW_2 A_PW"
LEADS = ["", "İ ", "\\n", "--", "--x-", "set ", "ENV ", "<", "curl -u ", "echo a; login "]
SIGNS = ["=", " ", ": ", '"] = "', ">", " -p "]


@given(st.tuples(*map(st.sampled_from, (LEADS, NAMES.split(), SIGNS))).map("".join))
def test_an_opener_changes_no_result(start):
    text = f"{start}{SECRET}</a> {start}sk_live_{SECRET} dop_v1_{SECRET}"
    for rule in (rule for edition in EDITIONS for rule in edition):
        quick, plain = _Draft(text), _Draft(text)
        quick.apply(rule)
        plain.apply(rule._replace(opener=""))
        assert quick.text == plain.text


@pytest.mark.parametrize("command", ["curl -u ci:{}", "mysql -p{}", "login -p {}", "zip -P {}"])
def test_a_program_that_is_named_again_and_again_hides_no_secret(command):
    command = f"{command.split()[0]} " * 5000 + command
    assert redact(command.format("swordfish")) == command.format(MASK)


def test_a_long_command_is_searched_once_for_all_who_ask(monkeypatch):
    drafts = []
    monkeypatch.setattr(redact_module, "_Draft", lambda text: drafts.append(1) or _Draft(text))
    rest = " a" * 300_000
    assert [redact(f"TOKEN=abc{rest}") for _ in range(3)] == [f"TOKEN={MASK}{rest}"] * 3
    assert len(drafts) == 1


def test_text_that_an_earlier_release_masked_comes_out_as_the_bare_text_does():
    command = "TOKEN='{}' kubectl create configmap a --from-literal=mode=fast"
    assert redact(command.format("create secret")) == redact(command.format(MASK))


@pytest.mark.parametrize(
    "command",
    [
        "DB_PASSWORD=$'hunter2!' ./migrate",
        "gh secret set DEPLOY --body $'hunter2'",
        "sqlcmd -Q \"CREATE LOGIN app WITH PASSWORD=N'hunter2'\"",
        'DB_PASSWORD=a"hunter2" ./migrate',
        "DB_PASSWORD=$'a b;hunter2' ./migrate",
        r"DB_PASSWORD='it'\''s'\''hunter2' ./migrate",
        "DB_PASSWORD='it'\"'\"'hunter2' ./migrate",
    ],
)
def test_a_secret_is_masked_through_every_piece_of_its_word(command):
    assert "hunter2" not in redact(command)
    assert redact(redact(command)) == redact(command)


def test_a_quote_that_closes_after_a_secret_opens_no_other():
    command = "sh -c 'TOKEN={0}' && echo 'ok' \"PASSWORD={0}\",\"next\""
    assert redact(command.format("swordfish")) == command.format(MASK)


@pytest.mark.parametrize(
    ("command", "rest"),
    [
        ("sed 's/password=old/password=new/'g{}", " file; rm -rf '/srv' a"),
        ("""python -c "print('token=%s'%tok{}""", """; os.remove('/etc/x')\""""),
        ("git commit -m \"Fix --token flag's{}", ' help text and the parser"'),
    ],
)
def test_a_stray_quote_after_a_secret_hides_no_later_word(command, rest):
    assert redact(command.format(rest)).endswith(rest)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(
    "text",
    ['DB_PASSWORD="hunter2" ./migrate', 'deploy --token "a hunter2"', '{"password": "hunter2"}'],
)
def test_a_secret_is_masked_within_quotes_within_quotes(text, depth):
    for _ in range(depth):
        text = f"ssh db {json.dumps(text)}"
    assert "hunter2" not in redact(text)
    assert redact(redact(text)) == redact(text)
