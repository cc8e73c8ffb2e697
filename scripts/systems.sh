# shellcheck shell=bash
# What the tests of other systems share: Debian's packages in places of our own, so that the
# machine's stay as they are. What is fetched is kept under build/ for the next run.

DEBIAN_SUITE=bookworm

# The mirror from which this machine gets Debian.
debian_mirror() {
    as_root apt-get update -qq >&2
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# private_apt FOLDER ARCHITECTURE ARGUMENT...: apt-get, for a system on which nothing is installed.
# It is for downloads, which go to FOLDER/archives.
private_apt() {
    local options=(
        -qq -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o APT::Sandbox::User="$(id -un)"
        -o "Dir::State=$1" -o "Dir::State::status=/dev/null" -o "Dir::Cache=$1"
        -o "Dir::Etc::SourceList=$1/sources.list" -o "Dir::Etc::SourceParts=-"
    )
    mkdir -p "$1"/{lists,archives}/partial
    printf "%s $(debian_mirror) $DEBIAN_SUITE main\n" deb deb-src >"$1/sources.list"
    apt-get "${options[@]}" update
    apt-get "${options[@]}" "${@:3}"
}

# new_chroot FOLDER: a fresh copy of a minimal Debian, in which no package starts its service.
new_chroot() {
    local base=$CHECKOUT/build/debian-base
    install_packages debootstrap
    if [[ ! -d $base ]]; then
        as_root rm -rf --one-file-system "$base.new"
        as_root debootstrap --variant=minbase "$DEBIAN_SUITE" "$base.new" "$(debian_mirror)"
        as_root chroot "$base.new" apt-get clean
        printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$base.new/usr/sbin/policy-rc.d"
        echo force-unsafe-io | as_root tee "$base.new/etc/dpkg/dpkg.cfg.d/no-sync"
        as_root mv "$base.new" "$base"
    fi
    as_root cp --archive --reflink=auto "$base" "$1"
}

# in_chroot FOLDER COMMAND...: the mounts and processes that it leaves end with it.
in_chroot() {
    as_root unshare --fork --pid --kill-child --root="$1" --mount-proc \
        env --ignore-environment PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "${@:2}"
}

# boot FOLDER: starts its systemd in namespaces of its own, where the only network is loopback.
# It gets a control group and a /run of its own, so the machine need not run systemd itself.
boot() {
    group=$(findmnt --types cgroup2 --noheadings --first-only --output TARGET)/quickslab-test-$$
    as_root mkdir "$group"
    trap halt EXIT
    # shellcheck disable=SC2016
    as_root bash -ec 'echo $$ >"$1/cgroup.procs"; exec "${@:2}"' - "$group" \
        unshare --cgroup --pid --fork --mount-proc bash -ec '
            mount --types cgroup2 none /sys/fs/cgroup
            mount --types tmpfs none /run
            exec "$@"' - \
        systemd-nspawn --directory="$1" --boot --private-network --register=no --keep-unit \
        --link-journal=no --console=passive &
    eventually booted systemctl is-active multi-user.target
}

# booted COMMAND...: runs it in the system that was booted.
booted() {
    as_root nsenter --target "$(head -n 1 "$group/payload/init.scope/cgroup.procs")" --all \
        env --ignore-environment PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$@"
}

halt() {
    booted journalctl --lines=15 --unit=memcached.service || :
    echo 1 | as_root tee "$group/cgroup.kill"
    eventually as_root find "$group" -depth -type d -delete
}
