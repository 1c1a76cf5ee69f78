# shellcheck shell=bash
# A host with XFS mounted and busy goes over from the kernel's target to ours, without remounting.

NVMET=/sys/kernel/config/nvmet
SUBSYSTEM=$NVMET/subsystems/$NQN
HOST=nqn.2026-12.example:migrating-host
IMAGE=$WORK/xfs.img
MOUNT=$WORK/mnt
# Larger than our transfers, as the kernel's target has no limit on TCP.
PIECE=$((2 << 20))

# usage: set_in DIRECTORY NAME=VALUE...
set_in() {
  local setting
  for setting in "${@:2}"; do echo "${setting#*=}" >"$1/${setting%%=*}"; done
}

# usage: loop_device NAME OPTION...
loop_device() { truncate -s 8M "$WORK/$1" && losetup --find --show "${@:2}" "$WORK/$1"; }

kernel_serves() {
  local port=$NVMET/ports/1 spaces=$SUBSYSTEM/namespaces
  modprobe -a nvmet-tcp loop
  truncate -s 320M "$IMAGE"
  mkdir -p "$NVMET/hosts/$HOST" "$spaces"/{1,2,5} "$port"/{ana_groups/2,referrals/other}
  set_in "$NVMET/hosts/$HOST" "dhchap_key=$KEY" "dhchap_ctrl_key=$CONTROLLER_KEY"
  set_in "$SUBSYSTEM" "attr_model=Lab storage" attr_cntlid_min=10 attr_cntlid_max=99
  # A file with no NGUID, a device with one, and a namespace that is not enabled.
  set_in "$spaces/1" "device_path=$IMAGE" enable=1
  set_in "$spaces/5" "device_path=$(loop_device device.img --sector-size 2048)" ana_grpid=2 \
    device_nguid=ef90689c-6c46-d44c-89c1-4067801309a8 enable=1
  set_in "$spaces/2" device_path=/dev/absent
  set_in "$port" addr_trtype=tcp addr_adrfam=ipv4 "addr_traddr=$ADDRESS" addr_trsvcid=4420 \
    ana_groups/2/ana_state=non-optimized
  set_in "$port/referrals/other" addr_trtype=tcp addr_adrfam=ipv4 addr_traddr=127.0.0.2 \
    addr_trsvcid=8009 enable=1
  ln -s "$NVMET/hosts/$HOST" "$SUBSYSTEM/allowed_hosts/"
  ln -s "$SUBSYSTEM" "$port/subsystems/"
}

# Prints what the host has learnt from the target, and keeps or compares when it reconnects.
as_the_host_sees_it() {
  local name
  nvme id-ctrl "/dev/$CONTROLLER" --output-format json | jq -c '{sn, mn, subnqn}'
  for name in /sys/class/nvme/"$CONTROLLER"/nvme*n*; do
    grep -s . "$name"/{nsid,uuid,nguid,size,ana_grpid,ana_state,queue/logical_block_size} || true
  done
}

mounts() {
  connect 4420 -i 1 --hostnqn "$HOST" --dhchap-secret "$KEY" --dhchap-ctrl-secret "$CONTROLLER_KEY"
  head -c $PIECE /dev/urandom >/tmp/piece
  dd if=/tmp/piece of="$(disk 5)" bs=64K count=1 oflag=direct status=none
  mkdir "$MOUNT"
  mkfs.xfs -fqK -i nrext64=0 "$(disk 1)"
  mount "$(disk 1)" "$MOUNT"
}

# Makes a file after another until it is told to stop, and counts those that are durable.
start_writing() {
  : >"$WORK/written"
  (
    trap 'echo $? >"$WORK/load.status"' EXIT
    for ((count = 1; ; count++)); do
      [[ ! -e $WORK/load.stop ]] || break
      dd if=/tmp/piece of="$MOUNT/$count" bs=$PIECE oflag=direct conv=fsync status=none
      echo $count >"$WORK/written"
    done
  ) >"$WORK/load.log" 2>&1 &
  eventually has_written 2
}

has_written() { [[ -e $WORK/load.status ]] || (($(<"$WORK/written") + 0 >= $1)); }

# usage: attributes DIRECTORY GROUP. Prints them as nvmetcli saves them.
attributes() {
  local file value separator=
  printf '"%s": {' "$2"
  for file in "$1/$2"_*; do
    read -r value <"$file" || continue
    printf '%s"%s": "%s"' "$separator" "${file##*/"$2"_}" "$value"
    separator=,
  done
  printf '}'
}

# Debian has no nvmetcli, so this writes what `nvmetcli save` would.
save_as_json() {
  local port=$NVMET/ports/1 space spaces=()
  for space in "$SUBSYSTEM"/namespaces/*; do
    spaces+=("{\"nsid\": ${space##*/}, \"enable\": $(<"$space/enable"), $(attributes "$space" ana),
      \"ana_grpid\": $(<"$space/ana_grpid"), $(attributes "$space" device)}")
  done
  local IFS=,
  cat <<END
{
  $(attributes $NVMET discovery),
  "hosts": [{"nqn": "$HOST", $(attributes "$NVMET/hosts/$HOST" dhchap)}],
  "ports": [{
    "portid": 1, "subsystems": ["$NQN"], $(attributes $port addr), $(attributes $port param),
    "ana_groups": [
      {"grpid": 2, $(attributes $port/ana_groups/2 ana)}, {"grpid": 1, $(attributes $port/ana_groups/1 ana)}
    ],
    "referrals": [{"name": "other", "enable": 1, $(attributes $port/referrals/other addr)}]
  }],
  "subsystems": [{
    "nqn": "$NQN", "allowed_hosts": ["$HOST"], $(attributes "$SUBSYSTEM" attr), "namespaces": [${spaces[*]}]
  }]
}
END
}

live_tree_imports() {
  save_as_json >"$WORK/config.json"
  reference-server import-nvmetcli $NVMET --strict --output "$WORK/live.toml"
  equal "$(stat -c %a "$WORK/live.toml")" 600
  # A file that was saved before a disk got its UUID is not what hosts know.
  jq 'del(.subsystems[0].namespaces[0].device.uuid)' "$WORK/config.json" >"$WORK/stale.json"
  refused 'namespace 1 .* running with another disk' reference-server import-nvmetcli "$WORK/stale.json" --strict
}

# usage: is_refused PATH. A server that started would be ended by the timeout, with another message.
is_refused() {
  refused "in use: the kernel's target serves it" timeout 20 reference-server serve \
    --state-dir "$WORK/refused" --listen "tcp://127.0.0.1:4430" "$1"
}

served_disks_are_refused() {
  local device
  ln "$IMAGE" "$WORK/link.img"
  is_refused "$WORK/link.img"
  is_refused "$(<"$SUBSYSTEM/namespaces/5/device_path")"
  # A disk of which the kernel serves a partition.
  device=$(loop_device parted.img --partscan)
  sfdisk --quiet "$device" <<<,4M
  udevadm settle
  mkdir -p "$NVMET/subsystems/other/namespaces/1"
  set_in "$NVMET/subsystems/other/namespaces/1" "device_path=${device}p1" enable=1
  is_refused "$device"
  rmdir "$NVMET/subsystems/other"{/namespaces/1,}
}

# The block size of a file is that of its inode, which only a host of the kernel's target can show.
blocks_are_the_kernels() {
  local size other=$NVMET/subsystems/$NQN-blocks
  mkdir "$WORK/small"
  truncate -s 320M "$WORK/small.img"
  mkfs.xfs -fqK -i nrext64=0 -b size=1024 "$WORK/small.img"
  mount -o loop "$WORK/small.img" "$WORK/small"
  truncate -s 1M "$WORK/small/disk.img"
  nvmet_serve tcp 127.0.0.1 4431 "$NQN-blocks" "$WORK/small/disk.img"
  nvme connect -t tcp -a 127.0.0.1 -s 4431 -n "$NQN-blocks" -i 1
  size=$(blockdev --getss "$(disk_of "$NQN-blocks")")
  equal "$size" 1024
  prints "^block_size = $size" reference-server import-nvmetcli $NVMET
  nvme disconnect -n "$NQN-blocks"
  rm "$NVMET/ports/4431/subsystems/$NQN-blocks"
  rmdir $NVMET/ports/4431 "$other"{/namespaces/1,}
  umount "$WORK/small"
}

# As `nvmetcli clear` does.
clear_kernel_target() {
  rm "$NVMET/ports/1/subsystems/$NQN" "$SUBSYSTEM/allowed_hosts/$HOST"
  rmdir $NVMET/ports/1/{ana_groups/2,referrals/other} $NVMET/ports/1 "$SUBSYSTEM"/namespaces/* \
    "$SUBSYSTEM" "$NVMET/hosts/$HOST"
}

switches() {
  local before
  expect_lost_connection
  as_the_host_sees_it >"$WORK/before"
  start_writing
  clear_kernel_target
  eventually contains "/sys/class/nvme/$CONTROLLER/state" connecting

  reference-server import-nvmetcli "$WORK/config.json" --strict >"$CONFIG"
  equal "$(stat -c %a "$CONFIG")" 600
  diff "$WORK/live.toml" "$CONFIG"
  before=$(<"$WORK/written")
  STATE_DIRECTORY=$WORK/state start_server
  eventually is_live "$CONTROLLER"
  eventually has_written $((before + 3))
  finish_load
}

same_disks() {
  as_the_host_sees_it | diff "$WORK/before" -
  prints 'nguid:ef90689c' cat "$WORK/before"
  equal "$(grep -c -e 'block_size:4096' -e 'block_size:2048' -e 'state:non-optimized' "$WORK/before")" 3
  contains "/sys/class/nvme/$CONTROLLER/cntlid" 10
  reports '.records | any(.traddr == "127.0.0.2" and .trsvcid == "8009")' \
    discover -t tcp -a "$ADDRESS" -s 4420 --hostnqn "$HOST"
}

data_is_whole() {
  local sum
  # From the target, and through the mount that was never renewed.
  echo 1 >/proc/sys/vm/drop_caches
  sum=$(cksum </tmp/piece)
  equal "$(cksum "$MOUNT"/* | grep -c "^$sum ")" "$(<"$WORK/written")"
  dd if="$(disk 5)" bs=64K count=1 iflag=direct status=none | cmp -n 64K - /tmp/piece
  umount "$MOUNT"
  xfs_repair -n "$(disk 1)"
  disconnect_and_stop
}

KEY=DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:
CONTROLLER_KEY=DHHC-1:00:ICEiIyQlJicoKSorLC0uLzAxMjM0NTY3ODk6Ozw9Pj/jBqb2:

require "the kernel's target serves a file and a device" kernel_serves
require "the host authenticates, and mounts XFS" mounts
CONTROLLER=$(controller_with subsysnqn "$NQN")
require "the live tree is imported" live_tree_imports
check "a disk that the kernel serves is refused" served_disks_are_refused
require "writes go on from the kernel's target to ours" switches
check "the host sees the same disks" same_disks
check "all that was written is there" data_is_whole
check "a file keeps the blocks that the kernel gave it" blocks_are_the_kernels
losetup --detach-all
