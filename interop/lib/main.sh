# shellcheck shell=bash
# The guest's job: runs each scenario that /job/plan names, and leaves nothing for the next one.
set -uo pipefail
# /job is slow to search.
mkdir /run/bin && find /job -maxdepth 1 -type f -executable -exec cp -t /run/bin {} +
PATH=/run/bin:/usr/sbin:/usr/bin
cd /tmp || exit

# shellcheck source=interop/guest/lib.sh
source /job/lib.sh
# shellcheck source=interop/lib/check.sh
source /job/lib/check.sh
# shellcheck source=interop/lib/assert.sh
source /job/lib/assert.sh
# shellcheck source=interop/lib/logs.sh
source /job/lib/logs.sh
# shellcheck source=interop/lib/server.sh
source /job/lib/server.sh
# shellcheck source=interop/lib/host.sh
source /job/lib/host.sh
# shellcheck source=interop/lib/load.sh
source /job/lib/load.sh
# shellcheck source=interop/lib/peer.sh
source /job/lib/peer.sh

# These set up their own peers, and also run without this harness. Each counts as one check.
STANDALONE=" our-host rdma-transport "

run_scenario() {
  local script=/job/scenarios/${SCENARIO%%:*}.sh
  if [[ $STANDALONE == *" ${SCENARIO%%:*} "* ]]; then
    CHECK_SECONDS=900 check "the whole script" run_standalone "$script"
    return
  fi
  assert_checks_can_fail
  case $SCENARIO in
    *:siw) use_transport siw ;;
    *:cards:*) use_transport rdma && use_card "${SCENARIO##*:}" ;;
    *rdma* | *:cards) use_transport rdma ;;
    cable) TRANSPORT=rdma ;;
    *) use_transport tcp ;;
  esac
  # shellcheck source=/dev/null
  source "$script"
}

run_standalone() {
  case $SCENARIO in
    # What the kernel's target says about our host is for the script to judge.
    our-host) expect_in_kernel_log 'nvmet' ;;
    # These tests use bad keys and lengths, cut links and exceed the memlock limit on purpose.
    rdma-transport) expect_in_kernel_log 'non-flush error status' 'rxe_reg_user_mr: returned err = -12' ;;
  esac
  bash "$1" "${SCENARIO##*:}"
}

load_siw() {
  expect_in_kernel_log taint
  soft_iwarp
}

# After a scenario that passed there is nothing left to do here.
clean_up() {
  touch "$WORK/load.stop"
  if server_is_running; then signal_server KILL; fi
  timeout 60 nvme disconnect-all
  umount -q "$WORK/mnt"
  cat "$WORK"/server.log >>/job/server.log
  take_kernel_log
  return 0
} >/dev/null 2>&1

mkdir -p "$WORK"
if [[ ! -e /job/plan ]]; then serve_requests; exit; fi
SCENARIO=boot check "the host driver loads" modprobe nvme-tcp
if grep -q :siw /job/plan; then SCENARIO=boot check "software iWARP loads" load_siw; fi
mapfile -t scenarios </job/plan
for SCENARIO in "${scenarios[@]}"; do
  rm -rf "$WORK" && mkdir "$WORK"
  (run_scenario)
  status=$?
  ((status == 0)) || record FAIL "the scenario stopped early"
  clean_up
done
