# shellcheck shell=bash
# 1,024 namespaces fill a page of the active namespace list exactly.

COUNT=1024

starts() {
  local backends=() nsid
  for ((nsid = 1; nsid <= COUNT; nsid++)); do backends+=(memory:1MiB); done
  start_server --listen "$(url 4420)" "${backends[@]}"
}

has_all_disks() {
  local disks=(/dev/nvme0n*)
  equal ${#disks[@]} $COUNT || { sleep 1 && false; }
}

all_appear() {
  # Linux stops sending Keep Alive before it removes the disks, and that can take minutes here.
  connect 4420 --keep-alive-tmo 600
  PATIENCE=350 eventually has_all_disks
  equal "$(sort -u /sys/block/nvme0n*/uuid | wc -l)" $COUNT
  reports "[.nsid_list[].nsid] == [range(1; $COUNT + 1)]" list-ns /dev/nvme0
}

# With builtins only, since starting a program for each disk would take minutes. Closing a disk
# writes its cache out and drops it.
each_holds_its_own_data() {
  local disk text
  for disk in /dev/nvme0n*; do echo "$disk" >"$disk"; done
  for disk in /dev/nvme0n*; do
    read -r text <"$disk"
    equal "$text" "$disk"
  done
  reports "(.host_write_commands | tonumber) >= $COUNT" smart-log /dev/nvme0
  verified_io "$(disk $COUNT)" 1 --name last --size 1m --iodepth 8
}

require "the server starts" starts
require "1,024 namespaces appear" all_appear
check "each holds its own data" each_holds_its_own_data
check "SIGTERM exits 0" disconnect_and_stop
