# shellcheck shell=bash
# Referrals, notices, registration, and a central controller in front of two servers and the
# kernel's target. The central controller is the harness's server.

NAMES=nqn.2026-12.example
HOST=$NAMES:gpu-1
# Linux takes one host id for one name.
AS_HOST=(--hostnqn "$HOST" --hostid 00000000-0000-4000-8000-000000000001)
AS_STRANGER=(--hostnqn "$NAMES:stranger" --hostid 00000000-0000-4000-8000-000000000002)
NVMET=/sys/kernel/config/nvmet
DISKS='[.records[] | select(.subtype == "nvme subsystem")]'

# usage: storage_config NAME PORT SUBSYSTEM...
# A server that listens on PORT for I/O and on PORT + 1000 for discovery, and registers.
storage_config() {
  local subsystem
  printf '%s\n' "state_dir = \"$WORK/$1.state\"" 'cores = [0]' \
    '[discovery]' "nqn = \"$NAMES:server-$1\"" "register = [\"$(url 8009)\"]"
  port_table "tcp://0.0.0.0:$2"
  port_table "$(url $(($2 + 1000)))" 'subsystems = []'
  if [[ $1 == a ]]; then printf '%s\n' '[[referral]]' "address = \"$(url 5421)\""; fi
  for subsystem in "${@:3}"; do
    NQN=$NAMES:$subsystem subsystem_table
    namespace_table memory:8MiB
  done
} >"$WORK/$1.toml"

central_config() {
  write_config <<END
$(port_table "$(url 8009)")
[central]
expiry_seconds = 2
hosts_from = ["127.0.0.0/8"]
pull = ["$(url 4422)"]
[[central.target]]
nqn = "$NAMES:server-*"
from = ["127.0.0.0/8"]
[[central.zone]]
hosts = ["$NAMES:gpu-*"]
subsystems = ["$NAMES:disk-*"]
END
}

# usage: start_storage NAME
start_storage() {
  reference-server serve --config "$WORK/$1.toml" >"$WORK/$1.out" 2>>"$WORK/server.log" &
  echo $! >"$WORK/$1.pid"
  eventually grep -q '^ready' "$WORK/$1.out"
}

# usage: signal_storage NAME SIGNAL
signal_storage() { kill "-$2" "$(<"$WORK/$1.pid")"; }

# Prints the names of the subsystems that have a controller, without their common start.
connected() {
  local controller name
  for controller in /sys/class/nvme/nvme*; do
    read -r name <"$controller/subsysnqn" && echo "${name#"$NAMES":}"
  done | sort | paste -sd ' '
}

disconnect_all() {
  nvme disconnect-all
  eventually has_no_controllers
}

# usage: lists CONTROLLER NAME...
lists() {
  local names
  names=$(printf "\"$NAMES:%s\"," "${@:2}")
  reports "$DISKS | map(.subnqn) == [${names%,}]" discover --device "$1" "${AS_HOST[@]}"
}

# usage: after_notice COMMAND...
# Runs COMMAND, and waits for the event that udev's rules and nvme-stas act on.
after_notice() {
  local monitor
  : >"$WORK/events"
  udevadm monitor --kernel --property --subsystem-match nvme >"$WORK/events" &
  monitor=$!
  eventually grep -q KERNEL "$WORK/events"
  "$@"
  eventually grep -q 'NVME_AEN=0x70f002' "$WORK/events"
  kill "$monitor"
}

start_both() {
  storage_config a 4420 disk-a
  storage_config b 4421 disk-b private
  start_storage a
  start_storage b
}

discover_on_a_discovery_port() {
  reports ".records | map([.subtype, .subnqn, .traddr, .trsvcid]) == [
    [\"current discovery subsystem\", \"$NAMES:server-a\", \"127.0.0.1\", \"4420\"],
    [\"nvme subsystem\", \"$NAMES:disk-a\", \"127.0.0.1\", \"4420\"],
    [\"current discovery subsystem\", \"$NAMES:server-a\", \"127.0.0.1\", \"5420\"],
    [\"discovery subsystem referral\", \"nqn.2014-08.org.nvmexpress.discovery\", \"127.0.0.1\", \"5421\"]]" \
    discover -t tcp -a "$ADDRESS" -s 5420 "${AS_HOST[@]}"
}

connect_through_a_referral() {
  nvme connect-all -t tcp -a "$ADDRESS" -s 5420 -i 1 "${HOST_OPTIONS[@]}" "${AS_HOST[@]}"
  equal "$(connected)" "disk-a disk-b private"
  disconnect_all
}

persist_under_the_unique_name() {
  local controller
  nvme discover -t tcp -a "$ADDRESS" -s 5420 --nqn "$NAMES:server-a" --persistent "${AS_HOST[@]}"
  controller=$(controller_at 5420)
  contains "/sys/class/nvme/$controller/subsysnqn" "$NAMES:server-a"
  contains "/sys/class/nvme/$controller/dctype" ddc
  storage_config a 4420 disk-a extra
  after_notice signal_storage a HUP
  lists "$controller" disk-a extra
  nvme dim --device "$controller" --task register
  eventually grep -q "$HOST at .* running" "$WORK/server.log"
  disconnect_all
}

start_central() {
  modprobe loop
  truncate -s 8M "$WORK/kernel.img"
  nvmet_serve tcp "$ADDRESS" 4422 "$NAMES:disk-kernel" "$(losetup --find --show "$WORK/kernel.img")"
  central_config
  start_server
  nvme discover -t tcp -a "$ADDRESS" -s 8009 --persistent "${AS_HOST[@]}"
  controller_at 8009 >"$WORK/central"
  contains "/sys/class/nvme/$(<"$WORK/central")/dctype" cdc
  eventually lists "$(<"$WORK/central")" disk-a disk-b disk-kernel
  reports "$DISKS == []" discover -t tcp -a "$ADDRESS" -s 8009 "${AS_STRANGER[@]}"
}

connect_through_central() {
  local subsystem
  nvme connect-all --device "$(<"$WORK/central")" -i 1 "${HOST_OPTIONS[@]}" "${AS_HOST[@]}"
  for subsystem in a b kernel; do
    round_trip "$(disk_of "$NAMES:disk-$subsystem")"
    nvme disconnect -n "$NAMES:disk-$subsystem"
  done
}

# usage: host_log CONTROLLER. Prints the names and addresses in it.
host_log() {
  nvme get-log "/dev/$1" --log-id 0x71 --log-len 4096 --raw-binary | tail -c +1281 | head -c 512 | tr -s '\0' ' '
}

register_a_host() {
  local controller
  controller=$(<"$WORK/central")
  nvme dim --device "$controller" --task register
  equal "$(host_log "$controller")" "$HOST 127.0.0.1 "
  nvme dim --device "$controller" --task deregister
  equal "$(host_log "$controller")" " "
}

follow_the_cluster() {
  local controller
  controller=$(<"$WORK/central")
  after_notice rm "$NVMET/ports/4422/subsystems/$NAMES:disk-kernel"
  signal_storage b KILL
  eventually lists "$controller" disk-a
}

remove_all() {
  disconnect_all
  stop_server
  signal_storage a TERM
  rmdir "$NVMET"/{ports/4422,subsystems/"$NAMES":disk-kernel{/namespaces/1,}}
  losetup --detach-all
}

trap 'kill -KILL $(cat "$WORK"/[ab].pid) 2>/dev/null' EXIT
require "two servers start" start_both
check "a discovery-only port lists the other port and a referral" discover_on_a_discovery_port
check "connect-all follows the referral" connect_through_a_referral
check "a persistent connection to the unique NQN gets a notice, and takes nvme dim" \
  persist_under_the_unique_name
require "a central controller lists two servers and the kernel's target, by zone" start_central
check "connect-all reaches all three through it" connect_through_central
check "nvme dim puts the host in the host log, and takes it out" register_a_host
check "targets that have gone leave its log, with a notice" follow_the_cluster
check "all stop" remove_all
