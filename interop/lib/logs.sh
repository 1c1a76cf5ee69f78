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

# Excuses what Linux says when a controller's connections break and it makes new ones.
expect_lost_connection() {
  expect_requeued_io
  expect_in_kernel_log 'starting error recovery' 'Reconnecting in [0-9]+ seconds' \
    'Failed reconnect attempt' 'Successfully reconnected' \
    'failed to connect socket: -(111|104)' 'failed to send request -(32|104)' \
    'receive failed: +-104' 'failed nvme_keep_alive_end_io error=(4|10)' \
    'Connect rejected: status 8 ' 'rdma connection establishment failed \(-104\)'
}

# Prints what the kernel has logged since the last call.
take_kernel_log() { dmesg --read-clear --decode | tee -a /job/kernel.log; }

# Prints what the server has logged since the last call.
take_server_log() {
  touch "$WORK"/server.{log,seen}
  tail -c "+$(($(stat -c %s "$WORK/server.seen") + 1))" "$WORK/server.log" | tee -a "$WORK/server.seen"
}

# Linux fails a Keep Alive that falls due while it deletes the controller, and logs that.
without_last_keep_alive() {
  awk '{ match($0, /nvme[0-9]+:/); name = substr($0, RSTART, RLENGTH) }
    /Removing ctrl|new ctrl/ { is_removed[name] = /Removing/ }
    !(is_removed[name] && /long keepalive RTT|nvme_keep_alive_end_io error=4/)'
}

without_expected_warnings() {
  awk 'FILENAME != "-" { if (/^WARNING: /) expected[$0]; next }
    /WARNING: |BUG|Oops/ { is_excused = 0; for (pattern in expected) is_excused += $0 ~ pattern }
    !is_excused { print }
    /end trace/ { is_excused = 0 }' "$WORK/expected" -
}

complaints_in_logs() {
  take_kernel_log | without_expected_warnings >"$WORK/kernel.recent"
  take_server_log >"$WORK/server.recent"
  grep -E "$KERNEL_FAULT" "$WORK/kernel.recent"
  without_last_keep_alive <"$WORK/kernel.recent" | grep -E "$STORAGE" | grep -iE "$TROUBLE" | grep -vEf "$WORK/expected"
  grep -E 'panicked|ERROR|^error' "$WORK/server.recent" | grep -vEf "$WORK/server.expected"
}
