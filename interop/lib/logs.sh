# shellcheck shell=bash
# Judging what the kernel and the server logged during a check.

# No check can excuse these, except a WARNING that it names with expect_kernel_warning.
KERNEL_FAULT='WARNING:|BUG:|kernel BUG|Oops|Call Trace|general protection|blocked for more than'
KERNEL_FAULT+='|segfault|Out of memory'
# A slow emulated CPU draws warnings about clocks and work queues, so only these sources count.
STORAGE='nvme|rxe|siw|rdma|infiniband|XFS|EXT4|I/O error'
TROUBLE='^kern *:(emerg|alert|crit|err|warn)|error|fail|timeout|timed out|reconnect'

# usage: expect_in_kernel_log PATTERN...
# Excuses lines that match, until the end of this check.
expect_in_kernel_log() { printf '%s\n' "$@" >>"$WORK/expected"; }

# usage: expect_kernel_warning FUNCTION
# Excuses a WARNING from that function of the kernel, with its trace.
expect_kernel_warning() { expect_in_kernel_log "WARNING: .* $1[+]0x"; }

# usage: expect_in_server_log PATTERN...
expect_in_server_log() { printf '%s\n' "$@" >>"$WORK/server.expected"; }

expect_requeued_io() {
  expect_in_kernel_log 'no usable path - requeuing I/O' 'nvme_ns_head_submit_bio: .* suppressed'
}

# Linux fails its own commands when it takes their queue down, with EINTR or a path error.
expect_cancelled_commands() {
  expect_in_kernel_log 'long keepalive RTT' 'failed nvme_keep_alive_end_io error=(4|10)$' \
    'nvme nvme[0-9]+:.*[ (=](-4|88[01]|0x37[01])([),]|$)' 'Connect command failed: host path error'
}

expect_reset() {
  expect_requeued_io
  expect_cancelled_commands
  expect_in_kernel_log 'resetting controller'
}

# Excuses what Linux says when a controller's connections break and it makes new ones. Which of
# these come depends on timing, so the list follows the drivers' source, not the log of a run.
expect_lost_connection() {
  expect_requeued_io
  expect_cancelled_commands
  expect_in_kernel_log 'starting error recovery' 'Reconnecting in [0-9]+ seconds' \
    'Failed reconnect attempt' 'Successfully reconnected'
  # TCP: the port is closed, or the connection is reset.
  expect_in_kernel_log 'failed to connect socket: -(111|104)' 'failed to send request -(32|104)' \
    'receive failed: +-(32|104)' 'failed to (send icreq|receive icresp), error -(32|104)'
  # RDMA: the port is closed. RoCE and iWARP say so differently.
  expect_in_kernel_log 'Connect rejected: status (8|-104|-111) ' 'rdma_connect_locked failed \(-111\)' \
    'rdma connection establishment failed \(-(104|111)\)'
  # RDMA: a work request meets the break before the connection manager reports it.
  expect_in_kernel_log 'for CQE .* failed with status (WR flushed|transport retry counter exceeded)' \
    'non-flush error status = 12$' 'nvme_rdma_post_(send|recv) failed with error code -107'
  # Linux 6.1 begins its recovery only once a Keep Alive that is in flight has timed out.
  if [[ $KERNEL == 6.1 ]]; then expect_in_kernel_log 'QID [0-9]+ timeout$' 'timeout request'; fi
}

# Prints what the kernel has logged since the last call.
take_kernel_log() { dmesg --read-clear --decode | tee -a /job/kernel.log; }

# Prints what the server has logged since the last call.
take_server_log() {
  touch "$WORK"/server.{log,seen}
  tail -c "+$(($(stat -c %s "$WORK/server.seen") + 1))" "$WORK/server.log" | tee -a "$WORK/server.seen"
}

# Linux fails a Keep Alive or a partition scan that comes while it deletes the controller, and logs that.
without_effects_of_removal() {
  awk '{ match($0, /nvme[0-9]+/); name = substr($0, RSTART, RLENGTH) }
    /Removing ctrl|new ctrl/ { is_removed[name] = /Removing/ }
    is_removed[name] && /long keepalive RTT|nvme_keep_alive_end_io error=4/ { next }
    is_removed[name] && /no available path|async page read|unable to read RDB/ { next }
    { print }'
}

# Prints how often software RoCE has had to send again.
retransmissions() {
  local counter=/sys/class/infiniband/rxe0/ports/1/hw_counters/completer_retry_err
  if [[ -e $counter ]]; then echo "$(<$counter)"; else echo 0; fi
}

# usage: host_failed_to_retransmit COUNT_BEFORE
# A guest that is held up for seconds makes software RoCE send again. A Linux host may then fail its
# own queue pair, as it does with the kernel's target.
host_failed_to_retransmit() {
  grep -q 'SEND for CQE .* WR flushed' "$WORK/kernel.recent" && (($(retransmissions) > $1))
}

without_expected_warnings() {
  awk 'FILENAME != "-" { if (/^WARNING: /) expected[$0]; next }
    /WARNING: |BUG|Oops/ { is_excused = 0; for (pattern in expected) is_excused += $0 ~ pattern }
    !is_excused { print }
    /end trace/ { is_excused = 0 }' "$WORK/expected" -
}

# usage: complaints_in_logs [RETRANSMISSIONS_BEFORE]
complaints_in_logs() {
  take_kernel_log | without_expected_warnings >"$WORK/kernel.recent"
  take_server_log >"$WORK/server.recent"
  if (($#)) && host_failed_to_retransmit "$1"; then expect_lost_connection; fi
  grep -E "$KERNEL_FAULT" "$WORK/kernel.recent"
  without_effects_of_removal <"$WORK/kernel.recent" | grep -E "$STORAGE" | grep -iE "$TROUBLE" | grep -vEf "$WORK/expected"
  grep -E 'panicked|ERROR|^error' "$WORK/server.recent" | grep -vEf "$WORK/server.expected"
}
