# shellcheck shell=bash disable=SC2034 # each script uses some of these variables
# What the appliance's scripts share. A script that fails gives its reason on one line.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C

readonly lib=${BASH_SOURCE[0]%/*} run=/run/appliance seed_label=POSTERN_SEED seed_size=$((4 << 20))

die() {
    echo "$*" >&2
    exit 1
}

# Text from a disk or the network stays text.
say() {
    local line="postern: ${*//[^[:print:]]/?}"
    echo "$line"
    echo "$line" >/dev/console || true
}

# Says the state, if it is new.
announce() {
    [ ! -e $run/state ] || [ "$(<$run/state)" != "$*" ] || return 0
    echo "$*" >$run/state
    say "$*"
}

# Runs a program until it succeeds, with its reason for failing on the console meanwhile.
insist() {
    local reason
    until { reason=$("$@" 2>&1 >&3); } 3>&1; do
        announce "not serving: ${reason%%$'\n'*}"
        sleep 2
    done
}

# Sets `nics` to the present names of the machine's NICs, in the order that the kernel found them.
list_nics() {
    local path
    nics=()
    for path in /sys/class/net/*/device; do
        path=${path%/device}
        nics[$(<"$path/ifindex")]=${path##*/}
    done
}

# Has the uplink seen a frame from one of the sandboxes' MACs?
nics_seem_swapped() {
    [[ $(nft list counter netdev appliance strays 2>/dev/null) =~ packets\ [1-9] ]]
}
