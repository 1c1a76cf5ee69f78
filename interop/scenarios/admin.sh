# shellcheck shell=bash
# The commands that show and change a running server, as a connected Linux host sees them.

HOST=$(host_nqn admitted)
HOST_ID=00000000-0000-4000-8000-000000000400
CONTROLLER=/sys/class/nvme/nvme0

admin() { reference-server "$@" --config "$CONFIG"; }

connect_host() { connect 4420 --nr-io-queues 1 --hostnqn "$HOST" --hostid $HOST_ID "$@"; }

starts() {
  port_table "$(url 4420)" | write_config
  start_server
  admin subsystem add "$NQN"
  admin namespace add "$NQN" memory:16MiB
}

admits() {
  expect_in_kernel_log 'Connect for subsystem .* is not allowed' 'failed to connect queue'
  refused '' connect_host
  admin host add "$HOST" --subsystem "$NQN"
  connect_host
  round_trip "$(disk)"
}

shows_the_controller() {
  admin status --interval 0 --json | holds ".subsystems[0] | .namespaces[0].io.write.bytes == 65536
    and (.controllers | map([.cntlid, .host, .host_id, .io_queues]))
      == [[$(<$CONTROLLER/cntlid), \"$HOST\", \"$HOST_ID\", 1]]"
  prints "$(url 4420) .* $HOST" admin status --interval 0
}

has_no_disk() { ! find_disk "$1"; }

adds_and_removes_a_namespace() {
  truncate -s 8M "$WORK/disk.img"
  admin namespace add "$NQN" "$WORK/disk.img"
  has_size "$(disk 2)" $((8 << 20))
  round_trip "$(disk 2)"
  expect_in_server_log 'not applied for uid 0 .* has written'
  refused 'has written' admin namespace remove "$NQN" 2
  admin namespace remove "$NQN" 2 --force
  eventually has_no_disk 2
  cmp -n 64K /tmp/sample "$WORK/disk.img"
  round_trip "$(disk 1)"
}

# By the identifier, since sysfs shows a high id as a negative number.
disk_with_eui() {
  local file
  file=$(grep -lx '00 11 22 33 44 55 66 77' /sys/block/nvme0n*/eui) && file=${file%/eui} &&
    true <"/dev/${file##*/}" && echo "/dev/${file##*/}"
}
has_no_disk_with_eui() { ! disk_with_eui; }

# Real configurations of nvmet have such ids.
serves_high_ids() {
  local nsid device
  for nsid in 70000 4294967294; do
    admin namespace add "$NQN" memory:1MiB --nsid $nsid --eui64 0011223344556677
    device=$(eventually disk_with_eui)
    round_trip "$device"
    admin namespace remove "$NQN" $nsid --force
    eventually has_no_disk_with_eui
  done
}

# Linux refuses a disk whose identifiers it has from another subsystem.
reads_one_file_in_two_subsystems() {
  local other=$NQN-other
  admin namespace add "$NQN" "$WORK/disk.img" --read-only
  cmp -n 64K "$(disk 2)" "$WORK/disk.img"
  admin subsystem add "$other" --allow-host "$HOST"
  admin namespace add "$other" "$WORK/disk.img" --read-only --nsid 3
  NQN=$other connect_host
  cmp -n 64K "$(disk 3)" "$WORK/disk.img"
  nvme disconnect -n "$other"
  admin subsystem remove "$other" --force
  admin namespace remove "$NQN" 2 --force
}

has_reconnected() { dmesg | grep 'Successfully reconnected'; }

disconnects() {
  expect_lost_connection
  admin host disconnect "$HOST" --json | holds '.disconnected == 1'
  eventually has_reconnected
  round_trip "$(disk)"
}

# The refusal has Do Not Retry, so Linux gives the controller up at once.
shuts_out() {
  expect_lost_connection
  expect_in_kernel_log 'Connect for subsystem .* is not allowed' 'failed to connect queue'
  admin host remove "$HOST"
  eventually has_no_controllers
  admin status --interval 0 --json | holds '.subsystems[0].controllers == []'
}

needs_a_key() {
  expect_in_kernel_log 'authentication setup failed' 'failed to connect queue' 'qid 0: no key'
  (umask 077 && nvme gen-dhchap-key --nqn "$NQN" >"$WORK/host.key")
  admin host add "$HOST" --subsystem "$NQN" --dhchap-key - <"$WORK/host.key"
  refused '' connect_host
  connect_host --dhchap-secret "$(<"$WORK/host.key")"
  round_trip "$(disk)"
  admin status --interval 0 --json | holds '.subsystems[0].controllers | map(.authenticated) == [true]'
  disconnect
}

# This refusal allows a retry, so the host outlasts a file that was saved in part.
survives_a_lost_key() {
  expect_lost_connection
  expect_in_kernel_log 'Connect for subsystem .* is not allowed' 'failed to connect queue'
  connect_host --dhchap-secret "$(<"$WORK/host.key")"
  cp "$CONFIG" "$WORK/whole.toml"
  sed -i '/^dhchap_key/d' "$CONFIG"
  admin reload
  eventually has_logged "refused $HOST .* locked out"
  cp "$WORK/whole.toml" "$CONFIG"
  admin reload
  round_trip "$(disk)"
  disconnect
}

opens_only_on_purpose() {
  expect_in_kernel_log 'Connect for subsystem .* is not allowed' 'failed to connect queue'
  admin host remove "$HOST"
  admin host add "$HOST" --subsystem "$NQN"
  refused '' connect_host
  admin host add "$HOST" --allow-without-key
  connect_host
  round_trip "$(disk)"
  disconnect
}

require "a subsystem and a namespace are added to an empty server" starts
require "a host is refused until it is added" admits
check "status shows its controller and its writes" shows_the_controller
check "a namespace is added and removed under it" adds_and_removes_a_namespace
check "it uses namespaces with the highest ids" serves_high_ids
check "it reads one file through two subsystems" reads_one_file_in_two_subsystems
check "it is disconnected, and comes back" disconnects
require "it is removed, and gives up" shuts_out
check "it is added with a key, and needs that" needs_a_key
check "it is locked out while the file lacks its key, and comes back" survives_a_lost_key
check "without its key it gets in only once that is allowed" opens_only_on_purpose
check "no key is in the log" stops_with_no_key_logged
