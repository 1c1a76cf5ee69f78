# shellcheck shell=bash
# What changes while a Linux host is away, with commands waiting that it sends again unchecked.

FIRST=$WORK/first.img SECOND=$WORK/second.img
UUIDS=(91fdba0d-f87b-4c25-b80f-db7be1418b9e 5e0c7a52-1d0b-4f6e-9a43-27c8b1f0d6a9)
STORE=$WORK/storage
BOOT_ID=/proc/sys/kernel/random/boot_id

admin() { reference-server "$@" --config "$CONFIG"; }

expect_failed_io() {
  expect_lost_connection
  expect_in_kernel_log '(I/O|not supported) error' 'I/O Error' 'no available path' 'failing I/O' \
    'Invalid Namespace or Format' 'Identify (namespace|Descriptors) failed' 'callbacks suppressed' \
    'unable to read RDB'
}

# usage: serve TABLE...
serve() {
  { port_table "$(url 4420)" && subsystem_table && printf '%s\n' "$@"; } | write_config
  start_server
}

# Fills both disks with noise, and forgets all that an earlier check has left.
start_afresh() {
  rm -rf "$WORK/state"
  head -c 4M /dev/urandom >"$FIRST"
  head -c 4M /dev/urandom >"$SECOND"
  sha256sum "$FIRST" "$SECOND" >"$WORK/sums"
}

# Notes the first disk, since it cannot be looked up while the host is away.
connect_host() {
  connect 4420 --nr-io-queues 1
  DEVICE=$(disk)
}

is_waiting() { [[ $(ps -o stat= -p "$1") == D* ]]; }

leave_commands_waiting() {
  eventually contains /sys/class/nvme/nvme0/state connecting
  dd if=/dev/urandom of="$DEVICE" bs=4K count=1 oflag=direct status=none &
  WAITING=($!)
  fallocate --zero-range --offset 256K --length 64K "$DEVICE" &
  WAITING+=($!)
  eventually is_waiting "${WAITING[0]}"
  eventually is_waiting "${WAITING[1]}"
}

commands_fail_and_damage_nothing() {
  local job
  for job in "${WAITING[@]}"; do
    if wait "$job"; then fail "a command for another disk succeeded"; fi
  done
  sha256sum --check --quiet "$WORK/sums"
}

# usage: is_down PATTERN. Of the first namespace.
is_down() {
  admin status --interval 0 --json |
    holds ".subsystems[0].namespaces[0] | .state == \"changed\" and (.down | test(\"$1\"))"
}

starts_with() { cmp -n 4K "$1" "$2"; }

removed_and_added() {
  expect_failed_io
  start_afresh
  serve "$(namespace_table "$FIRST")"
  connect_host
  admin port add "$(url 4421)"
  admin port remove "$(url 4420)"
  leave_commands_waiting
  admin namespace remove "$NQN" 1
  prints 'namespace 2' admin namespace add "$NQN" "$SECOND"
  admin port add "$(url 4420)"
  commands_fail_and_damage_nothing
  starts_with "$(disk 2)" "$SECOND"
  disconnect_and_stop
}

left_out_at_a_restart() {
  expect_failed_io
  start_afresh
  serve "$(namespace_table "$FIRST")" "$(namespace_table "$SECOND")"
  connect_host
  local kept
  kept=$(disk 2)
  stop_server
  leave_commands_waiting
  serve "$(namespace_table "$SECOND")"
  commands_fail_and_damage_nothing
  starts_with "$kept" "$SECOND"
  disconnect_and_stop
}

# usage: attach FILE FILE
attach() {
  losetup --detach-all
  losetup /dev/loop0 "$1"
  losetup /dev/loop1 "$2"
}

swapped_devices() {
  expect_failed_io
  start_afresh
  attach "$FIRST" "$SECOND"
  serve "$(namespace_table /dev/loop0 'nsid = 1' "uuid = '${UUIDS[0]}'")" \
    "$(namespace_table /dev/loop1 'nsid = 2' "uuid = '${UUIDS[1]}'")"
  connect_host
  kill_server
  leave_commands_waiting
  attach "$SECOND" "$FIRST"
  start_server
  commands_fail_and_damage_nothing
  is_down 'other storage'

  stop_server
  attach "$FIRST" "$SECOND"
  start_server
  starts_with "$(disk)" "$FIRST"
  disconnect_and_stop
  losetup --detach-all
}

changed_block_size() {
  expect_failed_io
  start_afresh
  serve "$(namespace_table "$FIRST")"
  connect_host
  stop_server
  leave_commands_waiting
  serve "$(namespace_table "$FIRST" 'block_size = 4096')"
  commands_fail_and_damage_nothing
  is_down 'block size'
  admin namespace accept "$NQN" 1
  equal "$(blockdev --getss "$(disk)")" 4096
  disconnect_and_stop
}

# Lists each file that fsync has vouched for, beside others that it was never asked about.
write_files() {
  local number=0
  while :; do
    number=$((number + 1))
    dd if="$FIRST" of="$WORK/mnt/loose-$number" bs=64K count=4 oflag=direct status=none || return
    dd if="$FIRST" of="$WORK/mnt/$number" bs=4K skip=$number count=16 conv=fsync status=none || return
    echo $number >>"$WORK/synced"
  done
}

has_synced() { at_least "$(wc -l <"$WORK/synced")" "$1"; }

is_marked() { grep -q "$(</etc/nvme/hostnqn)" "$WORK/state/write-intents"; }

# The file system under the server drops all that is not in its log, and the machine "reboots".
cut_power() {
  signal_server STOP
  xfs_io -x -c shutdown "$STORE"
  kill_server
  eventually umount "$STORE"
  mount -o loop "$WORK/storage.img" "$STORE"
  cp /proc/sys/kernel/random/uuid /tmp/boot_id
  mount --bind /tmp/boot_id $BOOT_ID
  start_server
  umount $BOOT_ID
}

power_cut() {
  expect_failed_io
  expect_in_kernel_log XFS 'Write Fault' 'critical medium error'
  start_afresh
  mkdir -p "$STORE" "$WORK/mnt"
  truncate -s 1G "$WORK/storage.img"
  mkfs.xfs -q "$WORK/storage.img"
  mount -o loop "$WORK/storage.img" "$STORE"
  truncate -s 320M "$STORE/disk.img"
  serve "$(namespace_table "$STORE/disk.img")"
  connect_host
  mkfs.xfs -qK "$(disk)"
  mount "$(disk)" "$WORK/mnt"
  : >"$WORK/synced"
  write_files 2>"$WORK/writer.log" &
  local writer=$! number
  eventually has_synced 10
  eventually is_marked
  cut_power

  wait $writer || true
  prints 'Input/output error' cat "$WORK/writer.log"
  reports '.unsafe_shutdowns | tonumber == 1' smart-log /dev/nvme0
  admin status --interval 0 --json | holds '.subsystems[0].namespaces[0].lost_writes | length == 1'
  umount "$WORK/mnt"
  disconnect
  connect_host
  mount "$(disk)" "$WORK/mnt"
  while read -r number; do
    cmp -n 64K --ignore-initial $((number * 4096)):0 "$FIRST" "$WORK/mnt/$number"
  done <"$WORK/synced"
  umount "$WORK/mnt"
  xfs_repair -n "$(disk)"
  disconnect_and_stop
  eventually umount "$STORE"
}

modprobe -a loop xfs
require "a namespace is removed and another added" removed_and_added
require "a disk is left out at a restart" left_out_at_a_restart
require "two devices change places" swapped_devices
require "the block size changes" changed_block_size
check "XFS gets an error after a power cut, and recovers" power_cut
