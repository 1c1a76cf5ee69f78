# shellcheck shell=bash
# One Linux host uses a file-backed namespace in all the usual ways.

IMAGE=$WORK/disk.img
SIZE=$((512 << 20))

serve() { start_server --listen "$(url 4420)" "$IMAGE"; }

starts() {
  truncate -s $SIZE "$IMAGE"
  serve
  prints 'io_uring' server_descriptors
  local descriptor flags=0 o_direct=040000
  for descriptor in "/proc/$(<"$WORK/server.pid")"/fd/*; do
    [[ $descriptor -ef $IMAGE ]] || continue
    flags=$((flags | $(awk '$1 == "flags:" { print $2 }' "${descriptor/fd/fdinfo}")))
  done
  ((flags & o_direct)) || fail "the file is not open with O_DIRECT: $flags"
}

discovery() {
  discovers 4420 "length == 1 and (.[0] | .trtype == \"$TRANSPORT\" and .adrfam == \"ipv4\"
    and .traddr == \"$ADDRESS\" and .trsvcid == \"4420\" and .subtype == \"nvme subsystem\")"
}

connect_all() {
  nvme connect-all -t "$TRANSPORT" -a "$ADDRESS" -s 4420 "${HOST_OPTIONS[@]}"
  has_size "$(disk)" $SIZE
  is_live "$(controller_with subsysnqn "$NQN")"
}

identify() {
  local device=/dev/$CONTROLLER uuid
  reports ".subnqn == \"$NQN\" and .mdts == 8 and .ver >= 131072 and .cntrltype == 1 and .kas > 0
    and .cntlid == $(<"/sys/class/nvme/$CONTROLLER/cntlid")" id-ctrl "$device"
  reports ".nsze == $SIZE / 512 and .ncap == .nsze and .lbafs[0].ds == 9 and .nmic == 1
    and (.nguid | test(\"[^0]\"))" id-ns "$DISK"
  reports '.nsid_list == [{nsid: 1}]' list-ns "$device"
  reports '.nstat == 1' cmdset-ind-id-ns "$DISK"
  reports '.wzsl == 13' nvm-id-ctrl "$device"
  reports ".Devices | length == 1 and .[0].PhysicalSize == $SIZE" list
  uuid=$(<"/sys/block/${DISK##*/}/uuid")
  prints "uuid +: $uuid" nvme ns-descs "$DISK"
  prints "$TRANSPORT .* live optimized" nvme list-subsys "$DISK"
  prints 'value: 0x1$' nvme get-property "$device" --offset 0x1c
}

logs() {
  local device=/dev/$CONTROLLER before
  before=$(nvme smart-log "$device" --output-format json)
  dd if=/dev/zero of="$DISK" bs=512000 count=4 oflag=direct status=none
  reports "$before as \$before | .critical_warning == 0 and (.media_errors | tonumber) == 0 and
    (.data_units_written | tonumber) - (\$before.data_units_written | tonumber) == 4" smart-log "$device"
  reports '.[] | .["Active Firmware Slot (afi)"] == 1' fw-log "$device"
  reports '.ngrps == 1 and .["ANA DESC LIST "][0].state == "optimized"' ana-log "$device"
  prints 'IOCS1 +\[Write +\] 00000003' nvme effects-log "$device"
  prints 'LID 0x2 ' nvme supported-log-pages "$device"
  refused 'LBA Out of Range' nvme read "$DISK" -s $((SIZE / 512)) -c 0 -z 512 -d /dev/null
  reports '.errors[0] | .error_count > 0 and .status_field % 2048 == 128 and .nsid == 1' error-log "$device"
  refused 'Invalid Log Page' nvme get-log "$device" --log-id 0xc0 --log-len 512
}

# usage: feature_is ID VALUE
feature_is() { prints "Current value: ?(0x)?0*$2\$" nvme get-feature "/dev/$CONTROLLER" -f "$1"; }

features() {
  feature_is 0x07 7f007f # 128 queues
  feature_is 0x0f 7530   # 30 s to keep alive
  nvme set-feature "/dev/$CONTROLLER" -f 0x04 --value 0x150
  feature_is 0x04 150
  refused 'Invalid Field' nvme get-feature "/dev/$CONTROLLER" -f 0xc0
}

# Prints how many flushes the disk under the backing file has done.
flushes_below() { awk '{ print $16 }' /sys/block/vda/stat; }

write_cache() {
  local before
  contains "/sys/block/${DISK##*/}/queue/write_cache" 'write back'
  feature_is 0x06 1
  sync
  round_trip "$DISK"
  before=$(flushes_below)
  nvme flush "$DISK"
  at_least "$(flushes_below)" $((before + 1))
  before=$(flushes_below)
  nvme write "$DISK" -s 0 -c 7 -z 4096 -d /tmp/sample --force-unit-access
  at_least "$(flushes_below)" $((before + 1))
}

# usage: in_image MIB COUNT. Prints part of the backing file.
in_image() { dd if="$IMAGE" bs=1M skip="$1" count="$2" iflag=direct status=none; }

# usage: on_disk MIB COUNT
on_disk() { dd if="$DISK" bs=1M skip="$1" count="$2" iflag=direct status=none; }

large_write() {
  head -c 32M /dev/urandom >/tmp/large
  dd if=/tmp/large of="$DISK" bs=32M seek=2 oflag=direct status=none
  dd if="$DISK" bs=32M skip=2 count=1 iflag=direct status=none | cmp - /tmp/large
  in_image 64 32 | cmp - /tmp/large
}

# This and the next two work on what large_write left at 64 MiB.
discard() {
  local before
  before=$(stat -c %b "$IMAGE")
  blkdiscard --force --offset 65M --length 8M "$DISK"
  # ext4 may need a block to describe the hole.
  at_least $((before - $(stat -c %b "$IMAGE"))) $(((8 << 11) - 16))
  on_disk 64 10 | cmp - <(head -c 1M /tmp/large && head -c 8M /dev/zero &&
    dd if=/tmp/large bs=1M skip=9 count=1 status=none)
}

write_zeroes() {
  dd if=/tmp/large of=/tmp/wanted bs=1M skip=16 count=4 status=none
  dd if=/dev/zero of=/tmp/wanted bs=512 seek=3 count=5000 conv=notrunc status=none
  nvme write-zeroes "$DISK" -s $(((80 << 11) + 3)) -c 4999
  on_disk 80 4 | cmp - /tmp/wanted
}

compare_verify_copy() {
  local start=$((64 << 11))
  nvme compare "$DISK" -s $start -c 127 -z 65536 -d /tmp/large
  refused 'Compare Failure' nvme compare "$DISK" -s $((start + 1)) -c 127 -z 65536 -d /tmp/large
  nvme verify "$DISK" -s $start -c 2047
  refused 'LBA Out of Range' nvme verify "$DISK" -s $((SIZE / 512 - 1)) -c 1
  nvme copy "$DISK" --sdlba $((128 << 11)) --slbs $((start + 1024)),$start --blocks 1023,1023
  on_disk 128 1 | cmp - <(dd if=/tmp/large bs=512K skip=1 count=1 status=none && head -c 512K /tmp/large)
}

file_system() {
  local mount=$WORK/mnt tree=/usr/lib/udev/rules.d
  mkdir "$mount"
  # Linux 6.1 warns that large extent counts are experimental.
  mkfs.xfs -fq -i nrext64=0 "$DISK"
  mount "$DISK" "$mount"
  cp -a $tree "$mount/tree"
  head -c 8M /tmp/large >"$mount/large"
  # Most of the space is taken without writing it, to save time.
  fallocate -l $(($(stat -f -c '%a * %S' "$mount") - (4 << 20))) "$mount/reserved"
  refused 'No space left' dd if=/dev/zero of="$mount/rest" bs=1M
  rm "$mount/reserved"
  umount "$mount"
  mount "$DISK" "$mount"
  fstrim "$mount"
  diff -r --no-dereference $tree "$mount/tree"
  head -c 8M /tmp/large | cmp - "$mount/large"
  umount "$mount"
  xfs_repair -n "$DISK"
}

reset_under_load() {
  local controller=/sys/class/nvme/$CONTROLLER before reset
  expect_reset
  before=$(<"$controller/cntlid")
  start_load "$DISK"
  freeze_with_writes_in_flight
  nvme reset "/dev/$CONTROLLER" &
  reset=$!
  eventually contains "$controller/state" resetting
  signal_server CONT
  wait $reset
  is_live "$CONTROLLER"
  [[ $(<"$controller/cntlid") != "$before" ]] || fail "it is still controller $before"
  load_goes_on
  finish_load
}

crash_under_load() {
  expect_lost_connection
  start_load "$DISK"
  freeze_with_writes_in_flight
  kill_server
  eventually contains "/sys/class/nvme/$CONTROLLER/state" connecting
  serve
  eventually is_live "$CONTROLLER"
  load_goes_on
  finish_load
}

digests() {
  disconnect
  connect 4420 --hdr-digest --data-digest
  every_block_size "$(disk)"
}

stops() {
  round_trip "$(disk)"
  disconnect_and_stop
  cmp -n 64K "$IMAGE" /tmp/sample
}

require "the server starts on io_uring and O_DIRECT" starts
check "nvme discover" discovery
require "nvme connect-all" connect_all
DISK=$(disk) CONTROLLER=$(controller_with subsysnqn "$NQN")
check "identify" identify
check "log pages" logs
check "features" features
check "Flush and FUA reach the disk below" write_cache
check "verified fio, 512 bytes to 1 MiB" every_block_size "$DISK"
require "a 32 MiB write" large_write
check "discard makes a hole" discard
check "write zeroes" write_zeroes
check "compare, verify and copy" compare_verify_copy
check "XFS made, filled, remounted and checked" file_system
check "a controller reset under load" reset_under_load
check "kill -9 and a restart under load" crash_under_load
if [[ $TRANSPORT == tcp ]]; then check "verified fio with digests, 512 bytes to 1 MiB" digests; fi
check "SIGTERM exits 0" stops
