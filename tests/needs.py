"""Programs that some tests need. CI installs them, and sets NO_SKIPS so that none is missed."""

import os
import shutil

import pytest


def unmet(reason):
    if os.environ.get("NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or unmet(f"{name} is not installed")


def root():
    if os.geteuid() != 0:
        unmet("only root can act as other users")
