# shellcheck shell=bash
# Running one check and reporting it.

# A scenario's files. This is on the root file system, ext4, so that O_DIRECT and holes are real.
WORK=/var/interop
CHECK_SECONDS=400
KERNEL=$(uname -r | cut -d. -f1,2)

# usage: record ok|FAIL TEXT
record() { printf '%-4s %-4s %-25s %s\n' "$1" "$KERNEL" "$SCENARIO" "$2" | tee -a /job/results; }

# usage: check TITLE COMMAND...
# Passes if no command in COMMAND fails, it ends in time, and nothing bad is logged meanwhile.
# COMMAND runs in a subshell. Never call this in a condition, where bash ignores `set -e`.
check() {
  local started=$SECONDS job timer first status retransmitted
  retransmitted=$(retransmissions)
  : >"$WORK/expected"
  : >"$WORK/server.expected"
  (strictly "${@:2}") >"$WORK/output" 2>&1 &
  job=$!
  sleep "$CHECK_SECONDS" &
  timer=$!
  wait -n -p first "$job" "$timer"
  status=$?
  if [[ $first == "$timer" ]]; then
    kill "$job"
    echo "not finished after $CHECK_SECONDS s" >>"$WORK/output"
    status=1
  else
    kill "$timer"
  fi
  complaints_in_logs "$retransmitted" >"$WORK/complaints"

  if ((status == 0)) && [[ ! -s $WORK/complaints ]]; then
    record ok "$1 ($((SECONDS - started)) s)"
  else
    record FAIL "$1 ($((SECONDS - started)) s)"
    {
      show "output" "$WORK/output"
      show "unexpected in the logs" "$WORK/complaints"
    } | tee -a /job/results
    show "kernel log" "$WORK/kernel.recent"
    show "server log" "$WORK/server.recent"
  fi
  CHECK_STATUS=$status
}

strictly() {
  set -eE
  shopt -s inherit_errexit
  trap trace ERR
  "$@"
}

# A condition anywhere up the call stack would silently turn `set -e` off.
assert_checks_can_fail() {
  (strictly eval 'false; true') 2>/dev/null &
  if wait $!; then
    echo "a failed command would not fail its check"
    exit 1
  fi
}

# A check without which the rest of the scenario makes no sense.
require() {
  check "$@"
  ((CHECK_STATUS == 0)) || exit 1
}

# Prints the lines that led to a failure.
trace() {
  local depth
  printf 'failed at'
  for ((depth = 1; depth < ${#FUNCNAME[@]}; depth++)); do
    [[ ${FUNCNAME[depth]} != strictly ]] || break
    printf ' %s:%s' "${BASH_SOURCE[depth]##*/}" "${BASH_LINENO[depth - 1]}"
  done
  echo
} >&2

# usage: show TITLE FILE
show() {
  [[ -s $2 ]] || return 0
  echo "     --- $1"
  awk -v lines="$(wc -l <"$2")" 'NR <= 30 || NR > lines - 15 { print "     " substr($0, 1, 240) }
    NR == 31 && lines > 45 { print "     ..." }' "$2"
}
