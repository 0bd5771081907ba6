# Sourced: Debian's packages, only where installing them needs no prompt.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

apt_update() {
    command -v apt-get >/dev/null && as_root true 2>/dev/null || return 1
    # One broken source fails the update, though the package may well come from another.
    as_root apt-get update -qq || true
}

apt_install() {
    echo "Installing $1 with apt-get." >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1" >/dev/null
}
