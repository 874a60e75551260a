#!/bin/sh
# Make an environment that holds Shoal and one service's libraries, and nothing else.
# usage, beside pyproject.toml: install-service.sh GROUP WHEEL FOLDER
set -eu

uv venv --quiet "$3"
uv pip install --quiet --python "$3" --constraint constraints.txt --group "$1"
uv pip install --quiet --python "$3" --no-deps "$2"
