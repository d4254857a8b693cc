import pytest


@pytest.fixture(scope="session")
def deploy(pytestconfig):
    return pytestconfig.rootpath / "deploy"
