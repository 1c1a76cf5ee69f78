# shellcheck shell=bash
# The guest's job: runs each case that /job/settings names, with one server for them all.
set -uo pipefail
# shellcheck source=interop/guest/lib.sh
source /job/lib.sh
# shellcheck source=/dev/null
source /job/settings

# This is on the root file system, ext4, so that O_DIRECT and holes are real.
export WORK=/var/blktests ADDRESS=127.0.0.1 PEER TRANSPORT TIMEOUT
export NVME_TARGET_CONTROL=/run/bin/control NORMAL_USER=nobody USE_RXE=1 NVME_IMG_SIZE LBA_SIZE
SUITE=/run/suite
CASE_SECONDS=1800
RELEASE=$(uname -r)
# The suite cannot parse the + in Debian's 6.12.117+deb13-amd64, so it is shown this instead.
PLAIN_RELEASE=${RELEASE//+/-}
KERNEL=$(cut -d. -f1,2 <<<"$RELEASE")

# usage: record ok|FAIL|SKIP|n/a TEXT
record() { printf '%-4s %-4s %-4s %s\n' "$1" "$KERNEL" "$TRANSPORT" "$2" | tee -a /job/results; }

# Supplies what the suite expects of a whole Debian system.
prepare_guest() {
  mkdir -p /run/bin $SUITE $WORK /job/cases
  # /job is slow to search.
  find /job -maxdepth 1 -type f -executable ! -name 'lib*' -exec cp -t /run/bin {} +
  find /job -maxdepth 1 -name 'liburing*' -exec cp -nt /usr/lib/x86_64-linux-gnu {} +
  PATH=/run/bin:/usr/sbin:/usr/bin
  tar -xf /job/suite.tar -C $SUITE && rm /job/suite.tar

  printf '#!/bin/sh\n/usr/bin/uname "$@" | tr + -\n' >/run/bin/uname
  printf '#!/bin/sh\nexec "$@"\n' >/run/bin/sudo
  printf '#!/bin/sh\nexec cat\n' >/run/bin/column
  chmod +x /run/bin/*
  if [[ $PLAIN_RELEASE != "$RELEASE" ]]; then
    ln -s "$RELEASE" "/lib/modules/$PLAIN_RELEASE"
    cp "$(find "/boot/config-$RELEASE" "/lib/modules/$RELEASE/config" 2>/dev/null | head -n 1)" "/boot/config-$PLAIN_RELEASE"
  fi
  # 069 asks for KASAN, which Debian's kernels lack. Without it the case still removes a subsystem
  # under an open device, and only the search for the host's own use after free is lost.
  echo CONFIG_KASAN=y >>"/boot/config-$PLAIN_RELEASE"

  echo 'nobody:x:65534:65534::/:/bin/sh' >>/etc/passwd
  echo 'nogroup:x:65534:' >>/etc/group
  rm -f /etc/pam.d/*
  printf '%s required pam_permit.so\n' auth account session >/etc/pam.d/su

  # The suite would otherwise load and unload these for each case. It asks for nvmet with any target.
  modprobe -a loop xfs "nvme-$TRANSPORT" "nvmet-$TRANSPORT"
  if [[ $TRANSPORT == rdma ]]; then ADDRESS=192.0.2.1 && soft_roce; fi
}

# The server needs one port at all times. This one serves no disk.
start_server() {
  printf '%s\n' "state_dir = \"$WORK/state\"" '[[port]]' 'listen = "tcp://127.0.0.1:8009"' 'subsystems = []' >$WORK/server.toml
  mkfifo $WORK/ready
  reference-server serve --config $WORK/server.toml >$WORK/ready 2>$WORK/server.log &
  SERVER=$!
  exec {output}<$WORK/ready
  read -r -t 120 -u "$output" word _ && [[ $word == ready* ]]
}

stop_server() {
  kill "$SERVER" && wait "$SERVER" && ! grep -E 'panicked|ERROR|^error' $WORK/server.log
}

# usage: obstacle CASE. Prints why this kernel cannot run it, if so.
obstacle() {
  if [[ $1 == 068 && $KERNEL == 6.12 ]]; then echo "this kernel has no delayed_removal_secs"; fi
}

# usage: missing_program CASE. Prints a compiled program of the suite that it calls and the copy lacks.
missing_program() {
  grep -oE 'src/[a-z-]+' "$SUITE/tests/nvme/$1" | while read -r program; do
    [[ -x $SUITE/$program ]] || echo "$program"
  done
}

# For the cases that want a disk in TEST_DEVS. Prints it.
connect_disk() {
  local nqn
  nqn=$(control config --show-subsysnqn)
  control setup &&
    nvme connect -t "$TRANSPORT" -a $ADDRESS -s "$(control config --show-trsvid)" -n "$nqn" --nr-poll-queues 1 \
      --hostnqn "$(control config --show-hostnqn)" --hostid "$(control config --show-hostid)" >&2 &&
    disk_of "$nqn"
}

# usage: call_suite CASE
call_suite() {
  local disk=''
  if grep -q '^test_device()' "$SUITE/tests/nvme/$1"; then disk=$(connect_disk) || return; fi
  (cd $SUITE && TEST_DEVS=$disk timeout $CASE_SECONDS ./check --output $WORK/results "nvme/$1")
}

# Removes the disk of connect_disk, and whatever a case that failed has left.
clean_up() {
  timeout 60 nvme disconnect-all
  if [[ -e $WORK/served ]]; then control cleanup --subsysnqn "$(<$WORK/served)"; fi
  rm -f $WORK/disk
}

# usage: run_case CASE
run_case() {
  local started=$SECONDS log=/job/cases/$1 verdict reason
  [[ -f $SUITE/tests/nvme/$1 ]] || { record SKIP "$1: this copy of blktests does not have it" && return; }
  reason=$(obstacle "$1")
  [[ -z $reason ]] || { record n/a "$1: $reason" && return; }
  reason=$(missing_program "$1")
  [[ -z $reason ]] || { record SKIP "$1: $reason has not been built in this copy of blktests" && return; }

  # Some cases fill the disk, so only XFS gets a large one.
  if [[ $1 == 012 ]]; then NVME_IMG_SIZE=350M; else NVME_IMG_SIZE=32M; fi
  # 046 reads one block into 4 KiB. On smaller blocks the server and nvmet both refuse that length.
  if [[ $1 == 046 ]]; then LBA_SIZE=4096; else LBA_SIZE=512; fi
  rm -rf $WORK/results $WORK/control.{log,failed}
  mkdir -p "$log" $WORK/results
  call_suite "$1" >"$log/output" 2>&1
  clean_up >>"$log/output" 2>&1
  dmesg --read-clear >"$log/kernel.log"
  cp -r $WORK/results $WORK/*.log "$log/"

  case $(find $WORK/results -type f -name "$1" -exec sed -n 's/^status\t//p' {} +) in
    pass) verdict=ok ;;
    'not run') verdict=SKIP ;;
    *) verdict=FAIL ;;
  esac
  if [[ -e $WORK/control.failed ]]; then verdict=FAIL && cat $WORK/control.log >>"$log/output"; fi
  record $verdict "$1 $(sed -n 's/^DESCRIPTION="\(.*\)"/\1/p' "$SUITE/tests/nvme/$1") ($((SECONDS - started)) s)"
  if [[ $verdict != ok ]]; then sed 's/^/     /' "$log/output"; fi
}

prepare_guest
if [[ $PEER == reference-server ]] && ! start_server; then cat $WORK/server.log && exit 1; fi
for number in $CASES; do run_case "$number"; done
if [[ $PEER == reference-server ]]; then
  stop_server || record FAIL "the server logged an error or did not stop cleanly"
  cp $WORK/server.log /job/
fi
