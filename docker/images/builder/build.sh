#!/bin/bash
# Usage: build.sh RECIPE_FOLDER...
# Writes a root file system with the recipes applied in order to standard output, as a tar archive.
set -euo pipefail
umask 022

builder=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# This folder is /.build in the image while the recipes run, and is removed before it is packed.
stage=$work/stage
mkdir -p "$stage/recipes"
cp "$builder/inside.sh" "$stage"

lend() {
    [[ ! -f $1 ]] || install -D -m 600 "$1" "$stage/$2"
}

lend_package_settings() {
    local home=${HOME:-/root}
    lend /etc/pip.conf site/pip/pip.conf
    lend "$home/.pip/pip.conf" home/.pip/pip.conf
    lend "${XDG_CONFIG_HOME:-$home/.config}/pip/pip.conf" home/.config/pip/pip.conf
    lend "${PIP_CONFIG_FILE:-}" pip.conf
    lend "${NPM_CONFIG_USERCONFIG:-$home/.npmrc}" home/.npmrc
    local bundle
    for bundle in /etc/ssl/certs/ca-certificates.crt "${SSL_CERT_FILE:-}" "${PIP_CERT:-}" \
        "${NODE_EXTRA_CA_CERTS:-}"; do
        [[ ! -f $bundle ]] || { cat "$bundle" && echo; }
    done >"$stage/certificates.pem"
    # The rest of the environment, with whatever secrets it holds, stays outside.
    env -0 | { grep -ziE '^(pip_((extra_)?index_url|trusted_host|proxy|retries|(default_)?timeout)|npm_config_registry|(https?|no)_proxy)=' || true; } \
        >"$stage/environment"
}

packages=(ca-certificates procps tzdata)
number=100
for recipe in "$@"; do
    cp -rL "$recipe" "$stage/recipes/$((number++))"
    if [[ -f $recipe/requirements.txt ]]; then
        # Wheels, pyzmq among them, expect the C++ runtime from the system.
        packages+=(python3 python-is-python3 python3-pip-whl libstdc++6)
    fi
    [[ -f $recipe/packages.txt ]] || continue
    while read -r package; do
        if [[ ! $package =~ ^[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+:~-]+)?$ ]]; then
            printf '%q is not the name of a Debian package\n' "$package" >&2
            exit 1
        fi
        packages+=("$package")
    done < <(sed -e '1s/^\xef\xbb\xbf//' -e 's/#.*//' "$recipe/packages.txt" |
        tr -s ', \t\r' '\n' | grep .)
done
lend_package_settings

cd "$work"
# shellcheck disable=SC2016 # mmdebstrap gives each hook the image's root as $1
bash "$builder/bootstrap.sh" --variant=essential --include="${packages[*]}" \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-include=/usr/share/man/man[1-9]' \
    --dpkgopt='path-exclude=/usr/share/info/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt=force-unsafe-io \
    --customize-hook='mkdir "$1/.build"' \
    --customize-hook='sync-in stage /.build' \
    --customize-hook='chroot "$1" /usr/bin/env -i /bin/bash /.build/inside.sh >&2' \
    --customize-hook='rm -rf "$1/.build"'
