# shellcheck shell=bash
# The set-up steps that ./run and tests/run share. Source it from the top of the checkout.
# Each step does nothing when its result is already there.

# The first release known to checkpoint and restore a kernel.
readonly oldest_runsc=20240729

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'Error: %s\n' "$*" >&2
    exit 1
}

# Asks for a password at most once, and only on a terminal.
can_be_root() {
    if [[ -z ${root_access:-} ]]; then
        root_access=no
        if ((EUID == 0)); then
            root_access=yes
        elif [[ -z ${CELLGATE_NO_SUDO:-} ]] && command -v sudo >/dev/null; then
            say "Using sudo $1. Set CELLGATE_NO_SUDO=1 to do without."
            if sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; then
                root_access=yes
            fi
        fi
    fi
    [[ $root_access == yes ]]
}

# Sets the array `elevate` to the words that run a command as root, or to none if that cannot be.
choose_elevation() {
    elevate=()
    ((EUID != 0)) && can_be_root "$1" || return 0
    local kept
    kept=$(compgen -e | grep -iE '^(cellgate_|pip_|npm_config_|ssl_cert_file$|(https?|no)_proxy$)' |
        paste -sd,) || true
    elevate=(sudo ${kept:+"--preserve-env=$kept"})
}

# Reads package lists on standard input and prints what is not installed.
missing_packages() {
    local installed choices choice
    installed=" $(dpkg-query -W -f '${db:Status-Status} ${Package}\n' |
        awk '$1 == "installed" { printf "%s ", $2 }')"
    sed -e 's/#.*//' -e 's/|/ /g' | while read -ra choices; do
        for choice in "${choices[@]}"; do
            [[ $installed != *" $choice "* ]] || continue 2
        done
        ((${#choices[@]} == 0)) || echo "${choices[0]}"
    done | sort -u
}

# Takes files that list packages.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. Going on as if the packages in $1 were installed."
        return
    fi
    local missing
    mapfile -t missing < <(awk 1 "$@" | missing_packages)
    ((${#missing[@]})) || return 0
    say "Installing with apt-get: ${missing[*]}"
    if ! can_be_root "to install packages"; then
        say "That needs root. Going on without them; if a step fails, ask for those packages."
        return
    fi
    choose_elevation "to install packages"
    local apt=("${elevate[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o Dpkg::Use-Pty=0
        -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
    # One broken source elsewhere on the machine need not stop the installation.
    "${apt[@]}" update </dev/null >&2 || say "apt-get update failed. Trying the lists at hand."
    "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" </dev/null >&2 ||
        die "apt-get could not install the packages; its reason is above."
}

# Usage: configure FOLDER CMAKE_OPTION...
configure() {
    local output
    output=$(cmake -G Ninja -S . -B "$@" 2>&1) || die "cmake failed: $output"
}

# Succeeds if a data folder that the gateway will read has the path $1. If not, sets `data_dir`
# and `elevate` for making it.
data_has() {
    data_dir=${CELLGATE_DATA_DIR:-/var/lib/cellgate}
    [[ ! -e $data_dir/$1 ]] || return 0
    choose_elevation "to write to $data_dir"
    if [[ -z ${CELLGATE_DATA_DIR:-} && ${root_access:-} == no ]]; then
        data_dir=${XDG_DATA_HOME:-$HOME/.local/share}/cellgate
    fi
    [[ -e $data_dir/$1 ]]
}

# Prints the date in the version of the program $1, or 0.
runsc_release() {
    if [[ $("$1" --version 2>/dev/null) =~ [^[:alnum:]](20[0-9]{6})[^[:alnum:]] ]]; then
        echo "${BASH_REMATCH[1]}"
    else
        echo 0
    fi
}

# Takes the static binary out of Debian 13's package. mmdebstrap checks the signatures in an apt
# state of its own, so the machine's sources stay as they are.
install_runsc() {
    [[ -z ${CELLGATE_RUNSC:-} ]] || return 0
    local on_path in_data
    on_path=$(runsc_release runsc)
    in_data=$(runsc_release "${CELLGATE_DATA_DIR:-/var/lib/cellgate}/runsc/runsc")
    if ((on_path >= oldest_runsc && on_path > in_data)); then
        # The gateway takes the newest that it finds, but sudo has a PATH of its own.
        CELLGATE_RUNSC=$(command -v runsc)
        export CELLGATE_RUNSC
        return
    fi
    data_has runsc/runsc && return
    say "Installing gVisor's runsc from Debian 13 as $data_dir/runsc/runsc"
    (
        local work mode=auto target=$data_dir/runsc/runsc
        work=$(mktemp -d)
        trap 'rm -rf "$work"' EXIT
        ((EUID == 0)) || mode=chrootless
        bash docker/images/builder/bootstrap.sh --quiet --mode=$mode --variant=extract \
            --include=runsc >"$work/runsc.tar"
        tar -C "$work" -xf "$work/runsc.tar" ./usr/bin/runsc
        "${elevate[@]}" install -D -m 755 "$work/usr/bin/runsc" "$target.$$"
        "${elevate[@]}" mv "$target.$$" "$target"
    )
}

# Takes the path of the cellgate program.
build_default_image() {
    data_has images/names/python3 && return
    say "Building the python3 image in $data_dir. This is done once, and takes a few minutes."
    "${elevate[@]}" "$1" image build python3 --data-dir "$data_dir" >&2
}
