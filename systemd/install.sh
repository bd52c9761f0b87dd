#!/bin/sh
# Installs or upgrades the rulwatch service from this checkout. It is safe to run again, and never
# changes an existing configuration or store.
set -eu
umask 022

usage="usage: install.sh [--gpu] [--python PROGRAM] [--root DIR] [--files-only]
  --gpu             add torch, and the drop-in that lets the service see an NVIDIA GPU
  --python PROGRAM  the Python, 3.11 or later, to run on (default: python3)
  --root DIR        install under DIR instead of /, and leave systemd alone
  --files-only      the units, user and configuration, but not the program in /opt/rulwatch"

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

check_python() {
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        fail "$python is not Python 3.11 or later with venv; install python3-venv, or give --python"
    "$python" -c 'import sqlite3, sys; sys.exit(sqlite3.sqlite_version_info < (3, 37))' ||
        fail "$python lacks SQLite 3.37 or later; give another with --python"
    home=$("$python" -c 'import os, sys; print(os.path.realpath(sys.base_prefix))')
    case $home/ in
    /home/* | /root/*) fail "the service cannot see $home; give the system's Python with --python" ;;
    esac
}

install_program() {
    "$python" -m venv "$root/opt/rulwatch"
    "$root/opt/rulwatch/bin/python" -m pip install --quiet "$(dirname "$here")[notify$gpu]"
    mkdir -p "$root/usr/local/bin"
    ln -sf ../../../opt/rulwatch/bin/rulwatch "$root/usr/local/bin/rulwatch"
}

install_files() {
    units=$root/etc/systemd/system
    install -D -m 644 "$here/rulwatch.service" "$units/rulwatch.service"
    install -m 644 "$here/rulwatch-backup.service" "$units/"
    # The timer is enabled only when it is new, so that an upgrade leaves a disabled one so.
    timer=rulwatch-backup.timer
    if [ ! -e "$units/$timer" ]; then
        mkdir -p "$units/rulwatch.service.wants"
        ln -sf "../$timer" "$units/rulwatch.service.wants/$timer"
    fi
    install -m 644 "$here/$timer" "$units/"
    [ -z "$gpu" ] || install -D -m 644 "$here/gpu.conf" "$units/rulwatch.service.d/gpu.conf"
    install -D -m 644 "$here/rulwatch.sysusers" "$root/etc/sysusers.d/rulwatch.conf"
    systemd-sysusers --root="$root/" rulwatch.conf
    if [ -e "$config" ] || [ -L "$config" ]; then
        echo "Kept $config."
    else
        install -D -m 644 "$here/rulwatch.toml" "$config"
        echo "Wrote $config. Name your bundle there, then: systemctl enable --now rulwatch"
        echo "The broker is left as it is. A default Mosquitto drops all past 1,000 cycles that wait"
        echo "for the daemon: docs/service.md, under The broker, has settings that keep them."
    fi
}

here=$(cd "$(dirname "$0")" && pwd)
root='' python=python3 gpu='' program=yes
while [ $# -gt 0 ]; do
    case $1 in
    --gpu) gpu=,gpu ;;
    --files-only) program='' ;;
    --python) python=${2:?--python needs a program} && shift ;;
    --root) root=$(realpath -m "${2:?--root needs a folder}") && shift ;;
    -h | --help) echo "$usage" && exit ;;
    *) fail "unknown option $1; see --help" ;;
    esac
    shift
done
config=$root/etc/rulwatch/rulwatch.toml

[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "only root can install a service; use sudo"
[ -n "$root" ] || [ -d /run/systemd/system ] || fail "systemd is not running; use \`rulwatch run\`"
if [ -n "$program" ]; then
    check_python
    install_program
fi
install_files
if [ -z "$root" ]; then
    # systemd would make it at the first start, but `doctor` and `import` come before that.
    install -d -m 700 -o rulwatch -g rulwatch /var/lib/rulwatch
    systemctl daemon-reload
    systemctl try-restart rulwatch.service
fi
