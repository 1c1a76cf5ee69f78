# shellcheck shell=bash
# A host with 32 CPUs, and so 32 queues, and a server that may pin only 8 MiB.

# usage: connects_with CARD LEAST MOST
connects_with() {
  expect_in_kernel_log 'ctrl sqsize 32, clamping down'
  use_card "$1"
  LAUNCHER=(prlimit --memlock=$((8 << 20)) setpriv --bounding-set=-ipc_lock "${LAUNCHER[@]}")
  start_server --cores 0,1 --listen "$(url 4420)" --listen "$(url 4421)" memory:16MiB
  connect 4420 --nr-io-queues 32
  local queues
  queues=$(($(<"/sys/class/nvme/$(controller_at 4420)/queue_count") - 1))
  at_least $queues "$2"
  at_least "$3" $queues
  # A later host finds room too, and a second port pins no second pool.
  connect 4421 --nr-io-queues 32
  verified_io "$(disk)" 4 --name wide --iodepth 128 --bsrange 4k-128k --size 4m
  disconnect_and_stop
}

require "the guest has 32 CPUs" equal "$(nproc)" 32
require "a host gets all of 32 queues on mlx5" connects_with mlx5 32 32
check "a host gets as many as fit on irdma, which cannot share receives" connects_with irdma 8 31
