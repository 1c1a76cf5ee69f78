# shellcheck shell=bash
# Upgrades under verified fio on XFS. Over TCP the hosts have their default settings, and any word of
# a timeout or a reconnection in the kernel's log fails the check.

# shellcheck source=interop/lib/tls.sh
source /job/lib/tls.sh
# shellcheck source=interop/lib/systemd.sh
source /job/lib/systemd.sh

# Each has a subsystem and a host of its own.
KINDS=(plain digests auth tls)
ID=00000000-0000-4000-8000-00000000030
MEMORY_NSID=2

name() { echo "nqn.2026-12.example:upgrade-$1"; }

starts() {
  local kind
  umask 077
  nvmeof keygen tls --output "$WORK/tls.key"
  nvmeof keygen dhchap --output "$WORK/auth.key"
  {
    # An emulated host can take long over its first handshake.
    printf '%s\n' '[limits]' 'connect_timeout_seconds = 200'
    port_table tcp://127.0.0.1:4420 'tls = "optional"'
    port_table "$(url 4421)"
    printf '%s\n' '[[host]]' "nqn = \"$(host_nqn auth)\"" 'dhchap_key_file = "auth.key"'
    printf '%s\n' '[[host]]' "nqn = \"$(host_nqn tls)\"" 'tls_key_file = "tls.key"'
    for kind in rdma "${KINDS[@]}"; do
      truncate -s 300M "$WORK/$kind.img"
      NQN=$(name "$kind") subsystem_table
      namespace_table "$WORK/$kind.img"
    done
    namespace_table memory:4MiB
  } | write_config
  start_server
  start_tlshd tlshd
}

# usage: mounts KIND NUMBER OPTION...
mounts() {
  nvme connect -n "$(name "$1")" --hostnqn "$(host_nqn "$1")" --hostid "$ID$2" "${@:3}"
  local disk
  disk=$(eventually disk_of "$1" 1)
  mkfs.xfs -q "$disk"
  mkdir "$WORK/$1"
  mount "$disk" "$WORK/$1"
}

# usage: disk_of KIND NSID
disk_of() {
  local disk
  for disk in /sys/class/nvme-subsystem/*/nvme*n*; do
    if [[ -e $disk/nsid && $(<"${disk%/*}/subsysnqn") == "$(name "$1")" && $(<"$disk/nsid") == "$2" ]]; then
      true <"/dev/${disk##*/}" && echo "/dev/${disk##*/}" && return
    fi
  done
  fail "$1 has no namespace $2"
}

hosts_mount() {
  local port=(-t tcp -a 127.0.0.1 -s 4420) memory
  NQN=$(name tls) insert_key "$WORK/tls.key" "$(host_nqn tls)" 1 compat
  mounts plain 1 "${port[@]}"
  mounts digests 2 "${port[@]}" --hdr-digest --data-digest
  mounts auth 3 "${port[@]}" --dhchap-secret "$(<"$WORK/auth.key")"
  mounts tls 4 "${port[@]}" --tls
  memory=$(eventually disk_of tls $MEMORY_NSID)
  head -c 3M /dev/urandom >"$WORK/sample"
  dd if="$WORK/sample" of="$memory" bs=1M oflag=direct status=none
  nvme resv-register "$(disk_of plain 1)" --nrkey 7 --rrega 0 --cptpl 2
  nvme resv-acquire "$(disk_of plain 1)" --crkey 7 --rtype 1 --racqa 0
}

# Only a machine too busy for the server's time limits may make it try again.
upgrade() {
  local tries_left
  for tries_left in 2 1 0; do
    reference-server upgrade --config "$CONFIG" --json >"$WORK/outcome" 2>"$WORK/refusal" && break
    cat "$WORK/refusal"
    ((tries_left > 0)) && grep -qE 'in time|within [0-9]+ s' "$WORK/refusal" || return
  done
  jq .pid "$WORK/outcome" >"$WORK/server.pid"
}

has_completed() { (($(completed "$1") >= $2)); }

# usage: all_go_on KIND...
all_go_on() {
  local kind controller
  local -A before
  for kind; do
    controller=$(controller_with subsysnqn "upgrade-$kind")
    before[$controller]=$(completed "$controller")
  done
  for controller in "${!before[@]}"; do eventually has_completed "$controller" $((before[$controller] + 20)); done
}

# usage: upgrades_under_load COUNT DISCONNECTED KIND...
upgrades_under_load() {
  local kind jobs=() load round
  for kind in "${@:3}"; do jobs+=(--name "$kind" --directory "$WORK/$kind"); done
  # Each block is read back soon after it is written, and must have the number of that write.
  # At full speed the load would leave an emulated machine no time for the new program.
  fio --output-format json --output "$WORK/fio.json" --direct 1 --ioengine libaio --thread --iodepth 8 \
    --rw randwrite --bsrange 4k-64k --size 32m --rate_iops 40 --fsync 32 --verify crc32c --verify_fatal 1 \
    --verify_backlog 16 --verify_state_save 0 --time_based --runtime 3600 --disk_util 0 \
    --clocksource clock_gettime "${jobs[@]}" &
  load=$!
  # shellcheck disable=SC2064 # The variable is gone by then.
  trap "kill $load 2>/dev/null || true" EXIT
  for ((round = 0; round < $1; round++)); do
    all_go_on "${@:3}"
    upgrade
    holds ".disconnected == $2" <"$WORK/outcome"
  done
  all_go_on "${@:3}"
  kill -INT $load
  wait $load || true
  sed -n '/^{/,$p' "$WORK/fio.json" |
    holds "(.jobs | length) == $(($# - 2)) and (.jobs | all(.error == 0 and .read.io_bytes > 0))"
}

state_is_kept() {
  dd if="$(disk_of tls $MEMORY_NSID)" bs=1M count=3 iflag=direct status=none | cmp - "$WORK/sample"
  reports '.rtype == 1 and .ptpls == 0 and [.regctlext[].rkey] == [7]' \
    resv-report "$(disk_of plain 1)" --eds --numd 1023
  refused 'eservation [Cc]onflict' nvmeof bench tcp://127.0.0.1:4420 \
    --nqn "$(name plain)" --pattern write --allow-writes --time 0.1
  # Each host has had one controller, and no other.
  equal "$(grep -c 'of nqn.2026-12.example:upgrade-\(digests\|auth\|tls\)) connected' "$WORK/server.log")" 3
}

over_rdma() {
  expect_lost_connection
  mounts rdma 5 -t rdma -a "$ADDRESS" -s 4421 --reconnect-delay 1
  upgrades_under_load 4 1 rdma
}

file_systems_are_clean() {
  local kind
  for kind in rdma "${KINDS[@]}"; do
    umount "$WORK/$kind"
    xfs_repair -n "$(disk_of "$kind" 1)"
  done
  nvme disconnect-all
  eventually has_no_controllers
  signal_server TERM
  eventually test ! -e "$WORK/state/admin.sock"
}

service() { on_host systemctl "$@" reference-server.service; }

under_systemd() {
  local round pid
  expect_in_kernel_log 'Failed to connect stdout to the journal'
  install /run/bin/reference-server /usr/bin
  { port_table tcp://127.0.0.1:4420 && subsystem_table && namespace_table memory:4MiB; } |
    install -Dm600 /dev/stdin /etc/reference-server/config.toml
  start_systemd /job/reference-server.service
  trap kill_systemd EXIT
  service start
  nvme connect -t tcp -a 127.0.0.1 -s 4420 -n "$NQN"
  dd if="$WORK/sample" of="$(disk)" bs=1M oflag=direct status=none
  for round in 1 2; do
    # As a package does, this replaces the file that is running.
    install /run/bin/reference-server /usr/bin/new && mv /usr/bin/new /usr/bin/reference-server
    pid=$(on_host reference-server upgrade --json | jq .pid)
    eventually runs_only "$pid"
    equal "$(on_host stat -Lc %i "/proc/$pid/exe")" "$(stat -c %i /usr/bin/reference-server)"
    service reload
  done
  dd if="$(disk)" bs=1M count=3 iflag=direct status=none | cmp - "$WORK/sample"
  disconnect
  service stop
  equal "$(service show --value --property={Result,NRestarts} | sort | xargs)" "0 success"
}

# usage: runs_only PID
runs_only() {
  service is-active --quiet && equal "$(service show --value --property=MainPID)" "$1" &&
    equal "$(on_host pgrep --full '^/usr/bin/reference-server serve')" "$1"
}

trap stop_tlshd EXIT
require "the server and tlshd start" starts
require "hosts mount XFS in plain text, with digests, with a key and with TLS" hosts_mount
require "20 upgrades under verified fio go unnoticed" upgrades_under_load 20 0 "${KINDS[@]}"
check "the memory disk and a reservation that does not persist are kept" state_is_kept
check "over RDMA the same load has no error" over_rdma
check "every file system is clean" file_systems_are_clean
check "the packaged unit follows the new process, and still reloads and stops it" under_systemd
