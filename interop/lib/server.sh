# shellcheck shell=bash
# Starting and signalling reference-server. Its state is in files, since checks are subshells.

NQN=nqn.2026-12.example:interop
CONFIG=$WORK/server.toml
# The command that the server is started through, if any.
LAUNCHER=()

# usage: start_server [FLAG...]
# With no flags, serves $CONFIG.
start_server() {
  if (($#)); then set -- --state-dir "$WORK/state" --nqn "$NQN" --allow-any-host "$@"; fi
  (($#)) || set -- --config "$CONFIG"
  rm -f "$WORK"/server.{pid,status,out}
  (
    trap - ERR
    "${LAUNCHER[@]}" reference-server serve "$@" >"$WORK/server.out" 2>>"$WORK/server.log" &
    echo $! >"$WORK/server.pid"
    wait $! && status=0 || status=$?
    echo "$status" >"$WORK/server.status"
  ) >/dev/null 2>&1 &
  eventually server_has_started
  grep -q '^ready' "$WORK/server.out"
}

# usage: use_card DRIVER. Makes software RoCE behave like that card for what LAUNCHER starts.
use_card() { LAUNCHER=(env LD_PRELOAD=/run/bin/card.so "CARD=$1"); }

server_has_started() {
  [[ -s $WORK/server.status ]] || { [[ -s $WORK/server.pid ]] && grep -q '^ready' "$WORK/server.out"; }
}

server_is_running() { [[ -s $WORK/server.pid && ! -e $WORK/server.status ]]; }

signal_server() { kill "-$1" "$(<"$WORK/server.pid")"; }

# usage: end_server SIGNAL STATUS
end_server() {
  signal_server "$1"
  eventually test -s "$WORK/server.status"
  contains "$WORK/server.status" "$2"
}

kill_server() { end_server KILL 137; }

stop_server() { end_server TERM 0; }

# Applies $CONFIG. A server that was frozen finds the signal waiting when it thaws.
reload_server() {
  local before
  before=$(reloads)
  signal_server HUP
  signal_server CONT
  eventually has_reloaded_since "$before"
}

reloads() { awk '/configuration applied/ { count++ } END { print count + 0 }' "$WORK/server.log"; }

has_reloaded_since() { (($(reloads) > $1)); }

# usage: has_logged PATTERN. In the last line of the server's log.
has_logged() { tail -n 1 "$WORK/server.log" | grep -q "$1"; }

# Looks for the secret of each $WORK/*.key.
stops_with_no_key_logged() {
  stop_server
  cut -d: -f3 "$WORK"/*.key >"$WORK/secrets"
  refused '^0$' grep -cFf "$WORK/secrets" "$WORK/server.log"
}

# Prints what the server's open descriptors refer to. One may be closed meanwhile.
server_descriptors() { readlink "/proc/$(<"$WORK/server.pid")"/fd/* || server_is_running; }

# usage: port_table URL [SETTING...]
port_table() { printf '%s\n' '[[port]]' "listen = \"$1\"" "${@:2}"; }

subsystem_table() { printf '%s\n' '[[subsystem]]' "nqn = \"$NQN\"" 'allow_any_host = true'; }

# usage: namespace_table BACKEND [SETTING...]
namespace_table() { printf '%s\n' '[[subsystem.namespace]]' "backend = \"$1\"" "${@:2}"; }

# Writes $CONFIG from the tables on standard input.
write_config() { { echo "state_dir = \"$WORK/state\"" && cat; } >"$CONFIG"; }
