# shellcheck shell=bash
# Volumes in a pool on XFS: under a host that has XFS mounted and busy, and made by a host itself.

POOL=$WORK/pool
MOUNT=$WORK/mnt
FIRST=$(host_nqn first)
SECOND=$(host_nqn second)

admin() { reference-server "$@" --config "$CONFIG"; }

# usage: connect_as NQN NUMBER
connect_as() { connect 4420 --nr-io-queues 1 --hostnqn "$1" --hostid "00000000-0000-4000-8000-00000000050$2"; }

pool_has() { admin volume list --json | holds ".[0] | $1"; }

starts() {
  truncate -s 1G "$WORK/pool.img"
  mkfs.xfs -q "$WORK/pool.img"
  mkdir "$POOL" "$MOUNT"
  mount -o loop "$WORK/pool.img" "$POOL"
  { port_table "$(url 4420)" && printf '%s\n' '[[pool]]' 'name = "fast"' "path = \"$POOL\""; } | write_config
  start_server
  admin volume create fast/data --size 320MiB --subsystem "$NQN" --host "$FIRST"
  connect_as "$FIRST" 1
  mkfs.xfs -q "$(disk 1)"
  mount "$(disk 1)" "$MOUNT"
  head -c 1M /dev/urandom >/tmp/sample
  dd if=/tmp/sample of="$MOUNT/sample" conv=fsync status=none
  dd if=/dev/zero of="$MOUNT/large" bs=1M count=24 oflag=direct conv=fsync status=none
}

# Makes, syncs and removes files until it is told to stop, and counts them.
churn() {
  local round
  for ((round = 1; ; round++)); do
    [[ ! -e $WORK/load.stop ]] || break
    dd if=/tmp/sample of="$MOUNT/file$((round % 8))" bs=64K count=2 conv=fsync status=none
    rm -f "$MOUNT/file$(((round + 4) % 8))"
    echo >>"$WORK/rounds"
  done
}

rounds() { wc -l <"$WORK/rounds"; }

has_churned() { (($(rounds) >= $1)); }

churn_goes_on() { eventually has_churned $(($(rounds) + 2)); }

snapshot_and_grow() {
  : >"$WORK/rounds"
  churn &
  churn_goes_on
  admin volume snapshot fast/data@monday
  churn_goes_on
  admin volume resize fast/data --size 640MiB
  eventually has_size "$(disk 1)" $((640 << 20))
  xfs_growfs "$MOUNT"
  churn_goes_on
  touch "$WORK/load.stop"
  wait $!
  at_least "$(stat -f -c '%b * %S' "$MOUNT" | bc)" $((500 << 20))
}

clone_is_clean() {
  admin volume clone fast/data@monday fast/trial --subsystem "$NQN" --host "$SECOND"
  connect_as "$SECOND" 2
  reports '.nsid_list == [{nsid: 2}]' list-ns "/dev/$(controller_with hostnqn "$SECOND")"
  mkdir "$WORK/clone"
  # Both hosts are one kernel here, which has the original mounted.
  mount -o nouuid "$(disk 2)" "$WORK/clone"
  cmp /tmp/sample "$WORK/clone/sample"
  umount "$WORK/clone"
  xfs_repair -n "$(disk 2)"
}

# usage: uses_blocks COMPARISON. A server that is slow answers with the last figure that it had.
uses_blocks() { reports ".nuse $1" id-ns "$(disk 1)"; }

trim_frees_space() {
  local free used
  admin volume delete fast/trial --force
  admin volume delete fast/data@monday
  # XFS frees the blocks of deleted files in the background, and a freeze waits for that.
  fsfreeze --freeze "$POOL" && fsfreeze --unfreeze "$POOL"
  free=$(admin volume list --json | jq '.[0].free')
  used=$(($(admin volume list --json | jq '.[0].volumes[0].allocated') / 512))
  eventually uses_blocks ">= $((20 << 11))"
  rm "$MOUNT/large"
  fsfreeze --freeze "$MOUNT" && fsfreeze --unfreeze "$MOUNT"
  fstrim "$MOUNT"
  eventually pool_has ".free >= $free + (20 * 1048576)"
  eventually uses_blocks "<= $((used - (20 << 11)))"
  umount "$MOUNT"
  disconnect
  admin volume delete fast/data --force
}

host_manages() {
  local controller made
  sed -i '/^\[\[subsystem\]\]/a management = { pool = "fast", capacity = "1GiB" }' "$CONFIG"
  admin reload
  connect_as "$FIRST" 1
  controller=$(controller_at 4420)
  prints 'nsid: *1$' nvme create-ns "/dev/$controller" --nsze-si 8M --ncap-si 8M --block-size 512
  nvme attach-ns "/dev/$controller" -n 1 -c "$(<"/sys/class/nvme/$controller/cntlid")"
  round_trip "$(disk 1)"
  nvme format "$(disk 1)" --block-size 4096 --force
  made=$(disk 1)
  equal "$(blockdev --getss "$made")" 4096
  cmp -n 64K /dev/zero "$made"
  round_trip "$made"
  nvme sanitize "/dev/$controller" --sanact 2
  dd if="$made" bs=64K count=1 iflag=direct status=none | cmp -n 64K - /dev/zero
  nvme delete-ns "/dev/$controller" -n 1
  pool_has '.volumes == []'
  disconnect_and_stop
}

modprobe -a loop xfs
require "one command gives a host a volume, and it mounts XFS there" starts
check "the busy volume is snapshotted and grown" snapshot_and_grow
check "a clone mounts and checks clean on a second host" clone_is_clean
check "fstrim gives space back to the pool, and lowers NUSE" trim_frees_space
check "the host creates, formats, sanitizes and deletes a namespace" host_manages
umount --lazy "$POOL"
