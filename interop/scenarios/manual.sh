# shellcheck shell=bash
# The commands of the manual's task pages, as manual/extract wrote them. The guest is both the storage
# machine and the host. Its own drive is nvme0, so the devices have the names that the pages give.

CONFIG=/etc/reference-server/config.toml
DATASETS=nqn.2026-12.example:datasets
export STATE_DIRECTORY=/var/lib/reference-server
# Later pages build on earlier ones.
PAGES=(first-disk slow volumes limit-host host rotate-key upgrade migration replace-disk)

await_device() { eventually test -b "$1"; }

# The doctor exits 3 for a warning, which an emulated machine's latency draws.
nvmeof() { command nvmeof "$@" || [[ $? == 3 && $1 == doctor ]]; }

# The host is this machine too. The reader then waits until it has taken its keys.
ssh() { "${@:2}" && eventually uses_its_current_keys; }

uses_its_current_keys() {
  reference-server status --interval 0 --json | holds '[.subsystems[0].controllers[].key] == ["current", "current"]'
}

# usage: add_disk NAME
add_disk() {
  truncate -s 320M "$WORK/$1"
  ln -s "$(losetup --find --show "$WORK/$1")" "/dev/disk/by-id/$1"
}

# What the package and the reader have done before the first command.
is_installed() {
  equal "$(printf '%s.md\n' "${PAGES[@]}" | sort)" "$(ls /job/pages)"
  modprobe -a nvme loop
  eventually is_live nvme0
  ip address add 192.0.2.1/24 dev lo
  ip address add 198.51.100.1/24 dev lo
  host_nqn gpu-1 >/etc/nvme/hostnqn
  mkdir -p /dev/disk/by-id
  add_disk DISK
  add_disk NEW-DISK
  install -Dm600 /job/config.toml $CONFIG
  start_server
}

writes_to_the_disk() { dd if=/dev/urandom of=/mnt/datasets/sample bs=4K count=1 conv=fsync status=none; }

after_first_disk() { writes_to_the_disk && prints ^/dev/nvme1n1 findmnt --noheadings --output SOURCE /mnt/datasets; }

after_slow() { test -s report.html; }

before_volumes() {
  truncate -s 320M "$WORK/pool.img"
  mkfs.xfs -q "$WORK/pool.img"
  mount --mkdir -o loop "$WORK/pool.img" /mnt/fast
}

after_volumes() {
  reference-server volume list --json | holds '[.[0].volumes[].name] | length == 2'
  nvme disconnect -n nqn.2026-12.example:tenant
}

after_limit_host() {
  reference-server namespace list $DATASETS --json | holds '.[0].max_iops == 2000'
  reference-server host list --json | holds 'length == 1'
}

before_host() {
  local name
  expect_in_kernel_log 'will reconnect forever'
  for name in scratch training tenant; do reference-server subsystem remove nqn.2026-12.example:$name --force; done
}

after_host() { writes_to_the_disk && is_live nvme1 && is_live nvme2; }

after_rotate_key() { writes_to_the_disk && ! grep -Ff gpu-1.key $CONFIG; }

after_upgrade() {
  eventually test -s server.status
  contains server.status 0
  pgrep --newest --full '^[^ ]*reference-server serve' >server.pid
  rm server.status
  writes_to_the_disk
}

before_replace_disk() {
  expect_in_kernel_log nvme1n1 XFS
  expect_in_server_log 'its device is gone'
  truncate -s 0 "$WORK/DISK"
  losetup --set-capacity /dev/disk/by-id/DISK
  eventually has_state missing
}

has_state() { reference-server status --interval 0 --json | holds ".subsystems[0].namespaces[0].state == \"$1\""; }

after_replace_disk() {
  local nsid
  has_state up
  nsid=$(reference-server namespace list $DATASETS --json | jq '.[0].nsid')
  round_trip "$(disk "$nsid")"
}

before_migration() {
  cp $CONFIG served.toml
  # The files that SPDK's configuration names.
  cp /job/spdk.json .
  mkdir /tmp/spdk-lab
  truncate -s 8M /tmp/spdk-lab/{a,b,c}.img
  nvmeof keygen dhchap -o /tmp/spdk-lab/host.key
  nvmeof keygen tls -o /tmp/spdk-lab/tls.key
  truncate -s 8M "$WORK/nvmet.img"
  nvmet_serve tcp 192.0.2.1 4421 "$NQN" "$WORK/nvmet.img"
}

after_migration() { grep -q spdk-lab/a.img $CONFIG && cp served.toml $CONFIG; }

# usage: follows PAGE
follows() {
  cd "$WORK" || return
  if declare -F "before_${1//-/_}" >/dev/null; then "before_${1//-/_}"; fi
  # shellcheck source=/dev/null
  source "/job/pages/$1.md"
  "after_${1//-/_}"
}

require "the packaged configuration is served" is_installed
for page in "${PAGES[@]}"; do require "the commands of docs/$page.md" follows "$page"; done
