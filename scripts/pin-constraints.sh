#!/bin/sh
# Usage: pin-constraints.sh newest|oldest. Rewrites that file of pins with what a fresh install resolves to.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=$scratch/venv/bin/python

sh scripts/create-venv.sh "$scratch/venv"
if [ "$1" = oldest ]; then
    file=constraints-oldest.txt extras=all,django,test users='`make test-oldest` installs'
    "$python" scripts/oldest_versions.py >"$scratch/wanted.txt"
else
    file=constraints.txt extras=all,dev,embedded users='make and CI install'
    : >"$scratch/wanted.txt"
fi
"$python" -m pip install --quiet --disable-pip-version-check -c "$scratch/wanted.txt" -e ".[$extras]"
{
    echo "# The versions that $users, written by \`make constraints\`."
    echo "# A package that is not listed is installed at the newest version that fits."
    # `list` gives name==version for every package, where `freeze` may give a URL.
    "$python" -m pip list --disable-pip-version-check --format=freeze \
        --exclude-editable --exclude pip --exclude setuptools
} >"$scratch/$file"
cp "$scratch/$file" "$file"
