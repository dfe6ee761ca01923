#!/bin/bash
# Applies the recipes under /.build/recipes. Runs as root inside the new image.
set -euo pipefail
shopt -s nullglob
umask 022

while IFS= read -r -d '' setting; do
    export "${setting?}"
done </.build/environment
[[ ! -f /.build/pip.conf ]] || export PIP_CONFIG_FILE=/.build/pip.conf
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8
export HOME=/.build/home XDG_CONFIG_DIRS=/.build/site
export SSL_CERT_FILE=/.build/certificates.pem
export PIP_CERT=$SSL_CERT_FILE NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE npm_config_cafile=$SSL_CERT_FILE
export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
mkdir -p "$HOME"

install_requirements() {
    # Without this marker, pip in a session installs for the user, since the root is read-only.
    rm -f /usr/lib/python3*/EXTERNALLY-MANAGED
    local wheels=(/usr/share/python-wheels/pip-*.whl)
    python3 "${wheels[0]}/pip" install --no-compile --progress-bar off -r requirements.txt |
        { grep --line-buffered -v '^ \|^Requirement already' || true; }
}

for recipe in /.build/recipes/*; do
    cd "$recipe"
    [[ ! -f requirements.txt ]] || install_requirements
    [[ ! -f setup.sh ]] || bash -eu setup.sh
done

# A session cannot write byte code to the read-only root, and would compile at every import.
# mmdebstrap changes the files' times as it packs them, so the byte code must not depend on those.
if command -v python3 >/dev/null; then
    echo "Compiling Python modules"
    # Packages ship templates and samples that are not valid Python.
    python3 -W ignore -m compileall -qq -f -j 0 --invalidation-mode unchecked-hash \
        /usr/lib/python3* /usr/local/lib/python3* || true
fi

# These name this machine's mirrors and proxies, and the image has no apt to read them.
rm -rf /etc/apt/sources.list /etc/apt/sources.list.d/* /var/log/* /var/cache/debconf/*-old
