#!/bin/sh
# Rewrites constraints.txt with what a fresh install of every extra resolves to.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

sh scripts/create-venv.sh "$scratch/venv"
"$scratch/venv/bin/python" -m pip install --quiet --disable-pip-version-check -e '.[all,dev,embedded]'
{
    echo "# The versions that make and CI install, written by \`make constraints\`."
    echo "# A package that is not listed is installed at the newest version that fits."
    # `list` gives name==version for every package, where `freeze` may give a URL.
    "$scratch/venv/bin/python" -m pip list --disable-pip-version-check --format=freeze \
        --exclude-editable --exclude pip --exclude setuptools
} >"$scratch/constraints.txt"
cp "$scratch/constraints.txt" constraints.txt
