# shellcheck shell=bash
# Driving the Linux host.

# Quick to reconnect, and patient with a server that is slow or frozen.
HOST_OPTIONS=(--reconnect-delay 1 --keep-alive-tmo 30)

# usage: use_transport tcp|rdma|siw. Sets TRANSPORT, and ADDRESS to one that it can use.
use_transport() {
  TRANSPORT=${1/siw/rdma} ADDRESS=192.0.2.1
  case $1 in
    tcp) ADDRESS=127.0.0.1 ;;
    rdma) soft_roce ;;
    siw) soft_iwarp ;;
  esac
}

# usage: host_nqn NAME
host_nqn() { echo "nqn.2026-12.example:$1"; }

# usage: url PORT
url() { echo "$TRANSPORT://$ADDRESS:$1"; }

# usage: connect PORT [OPTION...]
connect() { nvme connect -t "$TRANSPORT" -a "$ADDRESS" -s "$1" -n "$NQN" "${HOST_OPTIONS[@]}" "${@:2}"; }

# usage: discovers PORT FILTER. The filter sees the entries for $NQN.
discovers() {
  reports "[.records[] | select(.subnqn == \"$NQN\")] | $2" discover -t "$TRANSPORT" -a "$ADDRESS" -s "$1"
}

disconnect() {
  nvme disconnect -n "$NQN"
  eventually has_no_controllers
}

has_no_controllers() { ! compgen -G '/sys/class/nvme*/nvme[0-9-]*' >/dev/null; }

# usage: controller_with ATTRIBUTE PATTERN. Prints its name, like nvme0.
controller_with() {
  local controller value
  for controller in /sys/class/nvme/nvme*; do
    read -r value <"$controller/$1" || continue
    if [[ $value =~ $2 ]]; then echo "${controller##*/}" && return; fi
  done
  fail "no controller has $2 in its $1"
}

# usage: controller_at PORT
controller_at() { controller_with address "trsvcid=$1"; }

# usage: is_live CONTROLLER
is_live() { contains "/sys/class/nvme/$1/state" live; }

# usage: find_disk NSID
find_disk() {
  local disk nsid
  for disk in /sys/class/nvme-subsystem/*/nvme*n*; do
    read -r nsid <"$disk/nsid" || continue
    # The node appears a moment before it can be opened.
    if [[ $nsid == "$1" ]] && true <"/dev/${disk##*/}"; then echo "/dev/${disk##*/}" && return; fi
  done
  fail "there is no disk for namespace $1"
}

# usage: disk [NSID]. Waits for the namespace's block device, and prints it.
disk() { eventually find_disk "${1:-1}"; }

# usage: has_size DISK BYTES
has_size() { equal "$(blockdev --getsize64 "$1")" "$2"; }

# usage: round_trip DISK. Random bytes come back as they were written.
round_trip() {
  head -c 64K /dev/urandom >/tmp/sample
  dd if=/tmp/sample of="$1" bs=64K oflag=direct status=none
  dd if="$1" bs=64K count=1 iflag=direct status=none | cmp - /tmp/sample
}

disconnect_and_stop() {
  disconnect
  stop_server
}
