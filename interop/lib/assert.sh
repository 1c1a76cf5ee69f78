# shellcheck shell=bash
# Assertions. Each says what it found when it fails.

mkfifo /run/never

fail() {
  echo "$*" >&2
  return 1
}

# usage: equal FOUND WANTED
equal() { [[ $1 == "$2" ]] || fail "found '$1', wanted '$2'"; }

# usage: at_least FOUND LEAST
at_least() { (($1 >= $2)) || fail "found $1, wanted at least $2"; }

# usage: holds FILTER. The jq FILTER is true of the JSON on standard input.
holds() {
  local json
  json=$(cat)
  [[ $(jq "$1" <<<"$json") == true ]] || fail "not true: $1"$'\n'"$(jq -c . <<<"$json" | fold -w 200)"
}

# usage: reports FILTER NVME_ARGUMENT...
reports() { nvme "${@:2}" --output-format json | holds "$1"; }

# usage: prints PATTERN COMMAND...
prints() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2} failed: $output" || return
  grep -qE -- "$1" <<<"$output" || fail "no '$1' from ${*:2}: $output"
}

# usage: refused PATTERN COMMAND...
refused() {
  local output
  if output=$("${@:2}" 2>&1); then fail "${*:2} succeeded: $output" || return; fi
  grep -qE -- "$1" <<<"$output" || fail "no '$1' from ${*:2}: $output"
}

# usage: contains FILE TEXT. For sysfs.
contains() {
  local line
  # With `set -e`, $(<FILE) of a missing file ends the shell even inside a condition.
  read -r line <"$1" && equal "$line" "$2"
}

# usage: eventually COMMAND...
# Only the status of COMMAND counts, not that of each command in it.
eventually() {
  local deadline=$((SECONDS + ${PATIENCE:-90}))
  until "$@" 2>/dev/null; do
    if ((SECONDS > deadline)); then
      "$@" || fail "gave up waiting for: $*"
      return
    fi
    # Starting sleep(1) this often would take an emulated CPU of its own.
    read -rt 0.1 <>/run/never || true
  done
}
