import pytest

from monitor.core.redact import redact

SECRET = "Zq7xK2mPv9Lr4Tn8Wb3Yc6Hd1Jf5Gs0AeUiO"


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
