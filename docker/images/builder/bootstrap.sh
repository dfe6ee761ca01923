#!/bin/bash
# Runs mmdebstrap for Debian 13 with the given options, and writes a tar archive to standard output.
# The mirrors are this machine's if it has Debian's, and otherwise mmdebstrap's defaults.
set -euo pipefail

readonly suite=trixie keyrings=/usr/share/keyrings

mirror_labelled() {
    # shellcheck disable=SC2016 # apt expands this
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" |
        awk '/^https?:/ && !seen++' || true
}

if ! command -v mmdebstrap >/dev/null || [[ ! -r $keyrings/debian-archive-keyring.gpg ]]; then
    echo "Building an image needs two packages: apt-get install mmdebstrap debian-archive-keyring" >&2
    exit 1
fi

# Without root, mmdebstrap reads the keyring as a subordinate user.
keys=$(mktemp -d)
trap 'rm -rf "$keys"' EXIT
chmod 755 "$keys"
keyring=$keys/debian.gpg
install -m 644 $keyrings/debian-archive-keyring.gpg "$keyring"

mirror=$(mirror_labelled Debian)
security=$(mirror_labelled Debian-Security)

# A keyring from before Debian 12 cannot check Debian 13, but it can check Debian 12's keyring.
if ! compgen -G "$keyrings/debian-archive-bookworm-*" >/dev/null; then
    mode=auto
    ((EUID == 0)) || mode=chrootless
    mmdebstrap --quiet --mode=$mode --variant=extract --include=debian-archive-keyring \
        --keyring="$keyring" bookworm - ${mirror:+"$mirror"} >"$keys/newer.tar"
    tar -xOf "$keys/newer.tar" ".$keyrings/debian-archive-keyring.gpg" >"$keyring"
fi

sources=()
if [[ $mirror ]]; then
    sources+=("deb $mirror $suite main")
    [[ -z $security ]] || sources+=("deb $security $suite-security main")
fi
mmdebstrap --keyring="$keyring" --aptopt='Acquire::Retries "3"' "$@" $suite - "${sources[@]}" \
    </dev/null
