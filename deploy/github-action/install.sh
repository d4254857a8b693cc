#!/usr/bin/env bash
# Installs the turnwatch that this action came with, apart from the job's own Python packages.
set -euo pipefail

# -I keeps the checkout, which the agent wrote, off Python's import path.
if ! "$GATE_PYTHON" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "::error::turnwatch needs Python 3.11 or later: set one up, or name it in the python input"
  exit 64
fi
project=$GITHUB_ACTION_PATH/../..
venv=$(mktemp -d "$RUNNER_TEMP/turnwatch-venv.XXXXXX")
"$GATE_PYTHON" -I -m venv "$venv"
"$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
  --constraint "$project/constraints.txt" "$project"
echo "program=$venv/bin/turnwatch" >>"$GITHUB_OUTPUT"
