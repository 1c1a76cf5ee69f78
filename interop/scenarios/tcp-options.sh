# shellcheck shell=bash
# The less usual ways to connect over TCP, and the other way to reach a file.

starts() {
  truncate -s 64M "$WORK/disk.img"
  {
    port_table "$(url 4420)"
    port_table 'tcp://[::1]:4420'
    subsystem_table
    namespace_table "$WORK/disk.img" 'engine = "threads"' 'direct = false' 'block_size = 4096'
  } | write_config
  start_server
  equal "$(server_descriptors | grep -c io_uring || true)" 0
}

# usage: works_with OPTION...
works_with() {
  connect 4420 "$@"
  equal "$(blockdev --getss "$(disk)")" 4096
  verified_io "$(disk)" 8 --name mixed --size 8m --bsrange 4k-128k --iodepth 32
  disconnect
}

ipv6() {
  ADDRESS=::1 discovers 4420 'any(.adrfam == "ipv6" and .traddr == "::1")'
  ADDRESS=::1 works_with --nr-io-queues 1
}

# The server must count Keep Alive commands, and the host must get its answers.
idle() {
  local before
  connect 4420 --keep-alive-tmo 10
  contains /sys/class/nvme/nvme0/kato 10
  before=$(</sys/class/nvme/nvme0/cntlid)
  sleep 15
  round_trip "$(disk)"
  contains /sys/class/nvme/nvme0/cntlid "$before"
  disconnect
}

require "the server starts on threads, without O_DIRECT" starts
check "IPv6" ipv6
check "SQ flow control disabled" works_with --disable-sqflow
check "a header digest alone" works_with --hdr-digest
check "a data digest alone" works_with --data-digest
check "an idle host outlives its keep-alive timeout" idle
check "SIGTERM exits 0" stop_server
