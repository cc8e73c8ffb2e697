# shellcheck shell=bash
# What the scripts share. Sourcing this file changes to the top of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
CHECKOUT=$PWD

BUILD_TOOLS=(gcc libc6-dev make autoconf automake pkg-config)
DAEMON_LIBRARIES=(
    libevent-dev libxxhash-dev libssl-dev libsasl2-dev libsystemd-dev
    libzstd-dev libaio-dev libseccomp-dev
)
# For mcctl and the C tests.
OTHER_LIBRARIES=(libmemcached-dev libhashkit-dev libncurses-dev zlib1g-dev libcmocka-dev)
# What configure can leave out.
FEATURES=(tls sasl systemd compression flash seccomp mcctl unit-tests)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# step TITLE FUNCTION: runs it, and shows its output only if it fails.
step() {
    local log=$CHECKOUT/build/step-$$.log
    echo "-- $1"
    (set -x; "$2") >"$log" 2>&1 &
    wait $! || { tail -n 50 "$log"; exit 1; }
    rm "$log"
}

# silent COMMAND...: fails unless it also prints nothing. Some checkers only print their complaints.
silent() {
    local complaints
    complaints=$("$@" 2>&1) || complaints+=" ($1 failed)"
    echo "$complaints"
    [[ -z $complaints ]]
}

# install_packages PACKAGE...: installs those that are missing. A server among them, such as the
# original memcached, is neither started now nor at the next boot.
install_packages() (
    missing=()
    for package; do
        status=$(dpkg-query --show --showformat='${db:Status-Status} ' "$package" 2>/dev/null) || :
        [[ " $status" == *" installed "* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || exit 0

    echo "Installing ${missing[*]}" >&2
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy && ! -L $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
        as_root chmod 755 "$policy"
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}"
    for package in "${missing[@]}"; do
        if [[ -e /etc/init.d/$package ]]; then as_root update-rc.d "$package" disable; fi
    done
)

# Installs what a build with every feature needs, and brings build/source up to date. Builds start
# from that copy because configure refuses a source folder that has itself been configured.
prepare_source() {
    install_packages "${BUILD_TOOLS[@]}" "${DAEMON_LIBRARIES[@]}" "${OTHER_LIBRARIES[@]}" rsync
    mkdir -p build
    rsync --recursive --links --perms --checksum --delete-after --filter=':- .gitignore' \
        --exclude=/.git --exclude=/build ./ build/source/
    autoreconf --install build/source
}

# configure_build NAME [ARGUMENT...]: makes build/NAME ready for make, with every feature on that
# the arguments for configure do not turn off.
configure_build() (
    mkdir -p "build/$1"
    cd "build/$1"
    [[ Makefile -nt ../source/configure ]] ||
        ../source/configure --quiet "${FEATURES[@]/#/--enable-}" "${@:2}"
)
