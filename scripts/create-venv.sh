#!/bin/sh
# Usage: create-venv.sh FOLDER. Makes a virtual environment with pip, unless a working one is there.
set -eu
. scripts/apt.sh
venv=$1

new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    for candidate in "$@"; do
        if new_enough "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or later is needed; tried: $*. Name one with: make PYTHON=/path/to/python" >&2
    return 1
}

if new_enough "$venv/bin/python" && "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    exit 0
fi

if [ -n "${PYTHON:-}" ]; then
    python=$(find_python "$PYTHON")
else
    python=$(find_python python3 python3.14 python3.13 python3.12 python3.11 python)
fi

# Debian and Ubuntu package this part of the standard library separately.
if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    if ! { apt_update && apt_install "$package"; }; then
        echo "$python cannot create virtual environments. Install $package, then try again." >&2
        exit 1
    fi
fi

echo "Creating $venv with $("$python" --version)." >&2
"$python" -m venv --clear "$venv"
