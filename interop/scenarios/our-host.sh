# Runs the `nvmeof` command against the kernel's target, inside the guest:
#   interop/guest/run interop/scenarios/our-host.sh interop/guest/lib.sh target/release/nvmeof
# TRANSPORTS chooses among tcp and rdma.
set -euo pipefail
# shellcheck source=interop/guest/lib.sh
source /job/lib.sh

nqn=nqn.2026-12.example:kernel
disk=/dev/shm/our-host.img
span=8M

# usage: expect TEXT COMMAND...
expect() {
  local output
  output=$("${@:2}")
  grep -qF -- "$1" <<<"$output" || { echo "FAIL: no '$1' from ${*:2}: $output"; exit 1; }
}

# usage: refused TEXT COMMAND...
refused() {
  local output
  if output=$("${@:2}" 2>&1); then echo "FAIL: ${*:2} succeeded"; exit 1; fi
  grep -qF -- "$1" <<<"$output" || { echo "FAIL: no '$1' from ${*:2}: $output"; exit 1; }
}

verified() {
  expect "no fault" nvmeof bench "$url" --size "$span" --time 1 --verify --allow-writes "$@"
  echo "ok: $url $*"
}

modprobe loop
truncate -s 64M $disk
device=$(losetup --find --show $disk)

for transport in ${TRANSPORTS:-tcp rdma}; do
  case $transport in
    tcp) address=127.0.0.1 port=4420 ;;
    rdma) address=192.0.2.1 port=4421 && soft_roce ;;
    *) echo "FAIL: unknown transport $transport" && exit 1 ;;
  esac
  nvmet_serve "$transport" "$address" "$port" $nqn "$device"
  url=$transport://$address:$port

  expect "\"url\": \"$url\"" nvmeof discover "$url" --json
  expect "$(</sys/kernel/config/nvmet/subsystems/$nqn/namespaces/1/device_uuid)" nvmeof identify "$url"
  expect '"size_bytes": 67108864' nvmeof identify "$url" --nqn $nqn --json
  refused "no such subsystem" nvmeof identify "$url" --nqn $nqn-missing

  span=1M verified --pattern randrw --block-size 512
  verified --pattern randrw --block-size 4k --depth 128 --queues 2
  verified --pattern randwrite --block-size 128k --depth 8 --disable-sqflow
  verified --pattern write --block-size 1M --depth 4
  if [[ $transport == tcp ]]; then
    verified --pattern randrw --block-size 4k --header-digest
    verified --pattern randrw --block-size 64k --data-digest
    verified --pattern randrw --block-size 4k --header-digest --data-digest --disable-sqflow
    verified --pattern randrw --block-size 1M --depth 4 --header-digest --data-digest
  fi
  verified --pattern read --block-size 64k

  # Our data is where we meant it to be, and damage behind the target's back is found.
  expect " 1000" od -An -td8 -j $((1000 * 512 + 8)) -N8 $disk
  printf damaged | dd of=$disk bs=1 seek=$((1000 * 512 + 100)) conv=notrunc status=none
  refused "block 1000 is corrupt" nvmeof bench "$url" --size $span --pattern read --block-size 64k --verify
  echo "ok: $url finds damage"
done

if dmesg | grep -E 'WARNING:|BUG:|Oops|nvmet.*(fatal|digest error)'; then
  echo "FAIL: the kernel complained"
  exit 1
fi
echo "PASS: our host against the kernel's target"
