# shellcheck shell=bash
# A second guest, cabled to this one by eth0 and eth1. Its /job is this one's /job/peer.

# usage: on_peer COMMAND...
# Runs COMMAND there, with the functions that are defined here.
on_peer() {
  local name=/job/peer/request
  rm -f $name.status
  { declare -f && printf '%q ' "$@"; } >$name.new
  mv $name.new $name
  PATIENCE=200 eventually test -s $name.status
  cat $name.output
  contains $name.status 0
}

on_both() {
  on_peer "$@"
  "$@"
}

# The second guest's job.
serve_requests() {
  local name=/job/request
  touch "$WORK"/{,server.}expected
  until [[ -e /job/stop ]]; do
    if [[ -e $name ]]; then
      mv $name /tmp/request
      (strictly source /tmp/request) >/tmp/output 2>&1 &
      wait $!
      echo $? >/tmp/status
      cp /tmp/output $name.output && cp /tmp/status $name.status
    fi
    read -rt 0.1 <>/run/never
  done
  cat "$WORK/server.log" >/job/server.log
}

has_no_complaints() { equal "$(complaints_in_logs || true)" ""; }
