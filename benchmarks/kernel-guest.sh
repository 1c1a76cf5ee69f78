#!/usr/bin/env bash
# Runs in the guest: the server beside the kernel's target, both serving memory to fio through the
# Linux host. `benchmarks/run kernel-tcp` and `kernel-rdma` start it, and name the transport in a file.
set -euo pipefail
# shellcheck source=interop/guest/lib.sh
source /job/lib.sh

transport=$(</job/transport)
rounds=5 seconds=1.5 mebibytes=64
cells=({randread,randwrite}-{4k,128k}-{1,32})
declare -A ports=([nvmet]=4420 [ours]=4421) disks
tracing=/sys/kernel/tracing/events/raw_syscalls/sys_enter
trigger() { echo "hist:keys=id.syscall${1:-} if comm ~ \"nvmeof-io-*\"" >>"$tracing/trigger"; }

start_server() {
  cat >/tmp/server.toml <<END
state_dir = '/tmp/state'
port = [{ listen = '$transport://192.0.2.1:${ports[ours]}' }]
subsystem = [{ nqn = 'ours', allow_any_host = true, namespace = [{ backend = 'memory:${mebibytes}MiB' }] }]
END
  : >/tmp/ready
  RUST_LOG=nvmeof_rdma=debug reference-server serve --config /tmp/server.toml >/tmp/ready 2>>/tmp/server.log &
  server=$!
  until [[ -s /tmp/ready ]]; do kill -0 $server && sleep 0.2; done
}

connect() {
  nvme connect -t "$transport" -a 192.0.2.1 -s "${ports[$1]}" -n "$1" --nr-io-queues=1 >/dev/null
  disks[$1]=$(disk_of "$1")
}

# usage: job TARGET CELL
job() {
  local pattern size depth
  IFS=- read -r pattern size depth <<<"$2"
  printf '[%s %s]\nfilename=%s\nrw=%s\nbs=%s\niodepth=%s\n' "$1" "$2" "${disks[$1]}" "$pattern" "$size" "$depth"
  printf 'stonewall\ndirect=1\nioengine=libaio\ntime_based\nruntime=%sms\n' "$(bc <<<"$seconds * 1000 / 1")"
}

# Prints, for each cell, the median IOPS of both and the median, least and largest ratio in a round.
compare() {
  local round cell order target
  for ((round = 0; round < rounds; round++)); do
    ((round % 2)) && order=(ours nvmet) || order=(nvmet ours)
    for cell in "${cells[@]}"; do
      for target in "${order[@]}"; do job "$target" "$cell"; done
    done
  done >/tmp/jobs.fio
  fio --eta=never --output-format=json --output=/tmp/runs.json /tmp/jobs.fio
  echo '| Cell | nvmet IOPS | Our IOPS | Ratio |'
  echo '|---|---|---|---|'
  for cell in "${cells[@]}"; do
    jq -r --arg cell "$cell" '
      def iops($target): [.jobs[] | select(.jobname == "\($target) \($cell)") | .read.iops + .write.iops];
      def median: sort | .[length / 2 | floor];
      def short: . * 100 | round / 100;
      ([iops("ours"), iops("nvmet")] | transpose | map(.[0] / .[1])) as $ratios
      | "| \($cell) | \(iops("nvmet") | median | round) | \(iops("ours") | median | round) | "
        + "\($ratios | median | short) (\($ratios | min | short)-\($ratios | max | short)) |"' /tmp/runs.json
  done
}

# usage: count CELL
# Runs one cell on a connection of its own, whose counts the server logs when it closes.
count() {
  local ios calls
  connect ours
  job ours "$1" >/tmp/jobs.fio
  trigger :clear
  ios=$(fio --eta=never --output-format=json /tmp/jobs.fio | jq '.jobs[0] | .read.total_ios + .write.total_ios')
  calls=$(awk -v ios="$ios" '/hitcount: / && $NF / ios >= 0.0005 { sub(/^sys_/, "", $3); printf "%s %.3f, ", $3, $NF / ios }' "$tracing/hist")
  : >/tmp/server.log
  nvme disconnect -n ours >/dev/null
  until (($(grep -c 'RDMA queue closed' /tmp/server.log) == 2)); do sleep 0.2; done
  awk -v cell="$1" -v calls="${calls%, }" '
    /RDMA queue closed/ {
      for (i = 1; i <= NF; i++) if (split($i, pair, "=") == 2) seen[pair[1]] = pair[2] + 0
      if (seen["commands"] > busiest["commands"]) for (name in seen) busiest[name] = seen[name]
    }
    END {
      commands = busiest["commands"]
      printf "| %s | %.2f | %.2f | %.2f | %s |\n", cell, busiest["send_requests"] / commands,
        busiest["send_doorbells"] / commands, busiest["signalled_sends"] / commands, calls
    }' /tmp/server.log
}

soft_roce
modprobe nvme-tcp
mount -t tracefs tracing /sys/kernel/tracing
modprobe brd rd_nr=1 rd_size=$((mebibytes * 1024))
nvmet_serve "$transport" 192.0.2.1 "${ports[nvmet]}" nvmet /dev/ram0
start_server
for target in "${!ports[@]}"; do
  connect "$target"
  dd if=/dev/zero of="${disks[$target]}" bs=1M count="$mebibytes" oflag=direct status=none
done

uname -r
compare
nvme disconnect-all
[[ $transport == rdma ]] || exit 0
echo
echo '| Cell | Send work requests | Send doorbells | Signalled | System calls of the workers |'
echo '|---|---|---|---|---|'
# Only once, since it patches the kernel's code, which can crash a guest with two emulated CPUs.
trigger
for cell in "${cells[@]}"; do count "$cell"; done
