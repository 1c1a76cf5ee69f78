# shellcheck shell=bash
# A host with two paths runs verified I/O while the server's configuration changes under it.

LATE_ADDRESS=198.51.100.1

# usage: configure A B [NAMESPACES]
# A and B are the ANA states of ports 4420 and 4421, or `absent`, or `retired`.
configure() {
  local number=4420 state nsid
  {
    for state in "$1" "$2"; do
      case $state in
        absent) ;;
        retired) port_table "$(url $number)" 'retired = true' ;;
        *) port_table "$(url $number)" "ana = { 1 = \"$state\" }" ;;
      esac
      number=$((number + 1))
    done
    port_table "$TRANSPORT://$LATE_ADDRESS:4422"
    subsystem_table
    for ((nsid = 1; nsid <= ${3:-1}; nsid++)); do namespace_table "$WORK/$nsid.img"; done
  } | write_config
}

# usage: change A B [NAMESPACES]
change() {
  configure "$@"
  freeze_with_writes_in_flight
  reload_server
}

# usage: path_is CONTROLLER STATE
path_is() { contains "$(echo "/sys/class/nvme/$1"/nvme*n1/ana_state)" "$2"; }

is_drained() { awk '{ exit $1 + $2 }' "/sys/class/nvme/$1"/nvme*n1/inflight; }

# usage: load_moves FROM TO
load_moves() {
  local before
  load_goes_on "$2"
  eventually is_drained "$1"
  before=$(completed "$1")
  load_goes_on "$2"
  equal "$(completed "$1")" "$before"
}

two_paths() {
  truncate -s 64M "$WORK"/{1,2}.img
  configure optimized non-optimized
  start_server
  connect 4420
  connect 4421
  equal "$(controller_at 4420) $(controller_at 4421)" "$A $B"
  eventually path_is $A optimized
  eventually path_is $B non-optimized
  reports '.Devices | length == 1' list
  start_load "$(disk)"
  load_moves $B $A
}

# usage: flip STATE_A STATE_B FROM TO
flip() {
  expect_requeued_io
  change "$1" "$2"
  eventually path_is $A "$1"
  eventually path_is $B "$2"
  load_moves "$3" "$4"
}

no_path_for_a_while() {
  expect_requeued_io
  change inaccessible inaccessible
  eventually path_is $A inaccessible
  eventually path_is $B inaccessible
  configure optimized non-optimized
  reload_server
  eventually path_is $A optimized
  load_moves $B $A
}

removed_port() {
  expect_lost_connection
  change absent non-optimized
  eventually contains /sys/class/nvme/$A/state connecting
  load_moves $A $B
  discovers 4421 'map(.trsvcid) == ["4421"]'
  change optimized non-optimized
  eventually is_live $A
  load_moves $B $A
}

# usage: identify_field OFFSET SIZE
identify_field() { od -An -j "$1" -N "$2" -t "u$2" "$WORK/identify" | tr -d ' '; }

has_new_controller() { [[ $(<"/sys/class/nvme/$A/cntlid") != "$1" ]] && is_live $A; }

reset_has_succeeded() {
  nvme get-log /dev/$B --log-id 0x1e --log-len 4096 --raw-binary >"$WORK/resets"
  equal "$(od -An -j 14 -N 1 -t u1 "$WORK/resets" | tr -d ' ')" 1
}

# The driver has no Cross-Controller Reset of its own, so nvme-cli sends it.
cross_controller_reset() {
  local id
  expect_lost_connection
  nvme id-ctrl /dev/$A --raw-binary >"$WORK/identify"
  id=$(identify_field 78 2)
  nvme admin-passthru /dev/$B --opcode 0x38 --cdw10 $(($(identify_field 135 1) << 16 | id)) \
    --cdw12 "$(identify_field 136 4)" --cdw13 "$(identify_field 140 4)"
  eventually reset_has_succeeded
  eventually has_new_controller "$id"
  load_moves $B $A
}

added_namespace() {
  change optimized non-optimized 2
  round_trip "$(disk 2)"
  cmp -n 64K "$WORK/2.img" /tmp/sample
  eventually test -d "$(echo /sys/class/nvme/$B/nvme*n1 | sed 's/1$/2/')"
  load_goes_on
}

resize() {
  truncate -s 96M "$WORK/1.img"
  change optimized non-optimized 2
  eventually has_size "$(disk)" $((96 << 20))
  dd if=/tmp/sample of="$(disk)" bs=1M seek=95 oflag=direct status=none
  cmp -n 64K -i 95M:0 "$WORK/1.img" /tmp/sample
  load_goes_on
}

removed_namespace() {
  local second
  second=$(disk 2)
  change optimized non-optimized 1
  eventually test ! -e "$second"
  load_goes_on
}

late_address() {
  local link=lo
  [[ $TRANSPORT == tcp ]] || link=roce0
  grep "$LATE_ADDRESS:4422 (down)" "$WORK/server.out"
  discovers 4421 'all(.trsvcid != "4422")'
  ip address add $LATE_ADDRESS/32 dev $link
  eventually discovers 4421 "any(.traddr == \"$LATE_ADDRESS\")"
  ADDRESS=$LATE_ADDRESS connect 4422
  local third
  third=$(controller_at 4422)
  eventually path_is "$third" optimized
  nvme disconnect -d "$third"
  ip address del $LATE_ADDRESS/32 dev $link
}

retired_port() {
  expect_lost_connection
  # 16770 is the refusal.
  expect_in_kernel_log 'Connect Invalid Data Parameter' 'failed to connect queue: 0 ret=16770'
  change retired non-optimized
  eventually test ! -e /sys/class/nvme/$A
  load_goes_on $B
}

A=nvme0 B=nvme1
require "two paths make one disk" two_paths
check "I/O moves to the optimized path" flip non-optimized optimized $A $B
check "I/O leaves an inaccessible path" flip non-optimized inaccessible $B $A
check "I/O leaves a path that is lost" flip persistent-loss optimized $A $B
check "I/O waits while no path is accessible" no_path_for_a_while
check "a port is removed, and comes back" removed_port
check "one controller is reset through the other" cross_controller_reset
check "a namespace is added" added_namespace
check "a namespace grows" resize
check "a namespace is removed" removed_namespace
check "Linux deletes the controller of a retired port" retired_port
check "fio found no error in all of that" finish_load
check "a port comes up when its address appears" late_address
check "SIGTERM exits 0" disconnect_and_stop
