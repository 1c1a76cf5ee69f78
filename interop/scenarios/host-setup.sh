# shellcheck shell=bash
# A host that has nothing but the output of `host config`: it boots, keeps XFS through a rotation of
# all its keys, and lets go of a subsystem that is removed.

# shellcheck source=interop/lib/systemd.sh
source /job/lib/systemd.sh

HOST=$(</etc/nvme/hostnqn)
LINK_LOCAL='tcp://[fe80::1%link0]:4420'

admin() { reference-server "$@" --config "$CONFIG"; }

starts() {
  umask 077
  modprobe -a veth xfs
  ip link add link0 type veth peer name link1
  ip link set link0 up && ip link set link1 up
  ip address add 198.51.100.1/24 dev link0
  ip address add fe80::1/64 dev link0 nodad
  nvmeof keygen dhchap --output "$WORK/host.key"
  nvmeof keygen dhchap --output "$WORK/ctrl.key"
  nvmeof keygen tls --output "$WORK/tls.key"
  truncate -s 320M "$WORK/disk.img"
  {
    # An emulated host can take long over its first handshake.
    printf '%s\n' '[limits]' 'connect_timeout_seconds = 200'
    port_table "$LINK_LOCAL"
    port_table tcp://198.51.100.1:4420 'tls = "required"'
    printf '%s\n' '[[subsystem]]' "nqn = \"$NQN\"" "hosts = [\"$HOST\"]"
    namespace_table "$WORK/disk.img"
    printf '%s\n' '[[host]]' "nqn = \"$HOST\"" 'dhchap_key_file = "host.key"' \
      'dhchap_ctrl_key_file = "ctrl.key"' 'tls_key_file = "tls.key"'
  } | write_config
  start_server
  grep -F -- '-a fe80::1%link0 -s 4420' "$WORK/server.out"
}

power_on() { start_systemd /usr/lib/systemd/system/tlshd.service; }

power_off() {
  kill_systemd
  nvme disconnect-all
  eventually has_no_controllers
}

expect_service() { expect_in_kernel_log 'Failed to connect stdout to the journal' 'will reconnect forever'; }

# To Linux, the alert that ends a TLS connection is an error. A path may be lost in mid-scan.
expect_lost_paths() {
  expect_lost_connection
  expect_in_kernel_log 'receive failed: -22' 'Identify .* failed' 'Failed to get ANA log'
}

set_up_host() {
  admin host config "$HOST" --option={reconnect_delay=1,keep_alive_tmo=30,nr_io_queues=1} | on_host sh
}

# usage: has_paths_with current|old
has_paths_with() {
  admin status --interval 0 --json | holds ".subsystems[0].controllers | sort_by(.tls)
    | map([.port, .tls, .key, (.security | contains(\"mutual\")), .io_queues > 0])
      == [[\"$LINK_LOCAL\", false, \"$1\", true, true], [\"tcp://198.51.100.1:4420\", true, \"$1\", true, true]]" &&
    is_live nvme0 && is_live nvme1
}

is_set_up() {
  expect_service
  echo 'options nvme_tcp tls_handshake_timeout=60' >/etc/modprobe.d/slow.conf
  echo 60 >/sys/module/nvme_tcp/parameters/tls_handshake_timeout
  power_on
  echo another >/etc/nvme/hostnqn
  refused 'hostnqn has another' set_up_host
  echo "$HOST" >/etc/nvme/hostnqn
  set_up_host
  has_paths_with current
  equal "$(stat -c %a /etc/nvme/nvmeof-*.sh)" 600
  mkfs.xfs -qK "$(disk)"
}

boots() {
  expect_service
  power_off
  keyctl clear %:.nvme
  modprobe -r nvme-tcp
  power_on
  has_paths_with current
  mkdir -p "$WORK/mnt"
  mount "$(disk)" "$WORK/mnt"
}

write_files() {
  rm -f "$WORK"/load.*
  head -c 256K /dev/urandom >/tmp/sample
  (
    trap 'echo $? >"$WORK/load.status"' EXIT
    for ((number = 0; ; number++)); do
      [[ ! -e $WORK/load.stop ]] || break
      dd if=/tmp/sample of="$WORK/mnt/$((number % 200))" bs=4K oflag=direct conv=fsync status=none
    done
  ) >"$WORK/load.log" 2>&1 &
  load_goes_on
}

# usage: has_no_controller_of IDS
has_no_controller_of() { ! grep -qxF "$1" /sys/class/nvme/nvme[01]/cntlid; }

# usage: comes_back_with current|old
comes_back_with() {
  local before
  before=$(cat /sys/class/nvme/nvme[01]/cntlid)
  admin host disconnect "$HOST" --json | holds '.disconnected == 2'
  eventually has_no_controller_of "$before"
  eventually has_paths_with "$1"
  load_goes_on
}

rotates() {
  expect_service
  expect_lost_paths
  expect_reset
  # Between its two new keys, the host expects the wrong one of the target.
  expect_in_kernel_log 'qid [01]:? .*auth'
  write_files
  admin host rotate "$HOST"
  comes_back_with old
  prints "still use an old key: $HOST" admin status --interval 0
  refused 'old key on 2 of 2 paths' admin host rotate "$HOST" --finish
  set_up_host
  eventually has_paths_with current
  admin host rotate "$HOST" --finish
  comes_back_with current
  finish_load
  umount "$WORK/mnt"
  mount "$(disk)" "$WORK/mnt"
  equal "$(md5sum /tmp/sample "$WORK"/mnt/* | cut -c-32 | uniq | wc -l)" 1
  umount "$WORK/mnt"
}

finds_link_local_entries() {
  nvmeof discover "$LINK_LOCAL" --host-nqn "$(host_nqn other)" --json |
    holds ".entries[0].url == \"$LINK_LOCAL\""
}

has_been_refused_twice() { (($(grep -c 'serves no such subsystem' "$WORK/server.log") >= 4)); }

waits_or_lets_go() {
  expect_lost_paths
  expect_in_kernel_log 'Connect Invalid Data Parameter' 'failed to connect queue' 'Removing controller'
  cp "$CONFIG" "$WORK/whole.toml"
  sed -i -E "s/$NQN/another/; /^(backend|nsid|..subsystem.namespace)/d" "$CONFIG"
  admin reload
  eventually has_been_refused_twice
  cp "$WORK/whole.toml" "$CONFIG"
  admin reload
  eventually has_paths_with current
  admin subsystem remove "$NQN" --force
  eventually has_no_controllers
}

stops() {
  local file
  for file in "$WORK"/*.key.2; do cp "$file" "$file.key"; done
  stops_with_no_key_logged
}

leave() {
  kill_systemd
  rm -f /etc/nvme/nvmeof-* /etc/systemd/system/{,*/}nvmeof-*
  ip link delete link0
  cp /tmp/console /job/systemd.log
}

trap leave EXIT
require "the server starts on a link-local port" starts
check "nvmeof discover keeps the interface" finds_link_local_entries
require "the printed script connects both paths" is_set_up
require "both come back at boot" boots
require "XFS outlives a rotation with dropped connections" rotates
check "it waits for a subsystem that is left out, and drops one that is removed" waits_or_lets_go
check "no key is in the log" stops
