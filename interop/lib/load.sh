# shellcheck shell=bash
# Verified I/O with fio, in the foreground and as a load to disrupt.

# usage: verified_io DISK MIB OPTION...
# Writes the first MIB mebibytes at random and reads them back. The options name fio's jobs.
verified_io() {
  local report=$WORK/fio.$BASHPID.json bytes=$(($2 << 20))
  # Otherwise the blocks of an earlier run would pass for writes that were lost.
  blkdiscard --force --quiet --length "$bytes" "$1"
  fio --output-format json --output "$report" --filename "$1" --direct 1 --ioengine libaio --thread \
    --rw randwrite --verify crc32c --verify_fatal 1 --verify_state_save 0 --randseed "$SRANDOM" \
    --disk_util 0 --clocksource clock_gettime "${@:3}" || fail "$(sed '/^{/,$d' "$report")"
  # Notes may come before the JSON. With mixed sizes the last write of a job may not fit.
  sed -n '/^{/,$p' "$report" | holds ".jobs | all(.error == 0 and .read.io_bytes == .write.io_bytes)
    and (map(.write.io_bytes) | add) >= $bytes * 0.9"
}

# usage: every_block_size DISK
every_block_size() {
  local jobs=() offset=0 job
  # SIZE:KIB. Those around 8 KiB and 16 KiB straddle the limits of data in a capsule.
  for job in 512:256 4k:768 {8k,8704,16k,16896}:1024 {64k,128k}:2048 1m:8192 512-256k:4096; do
    jobs+=(--name "${job%:*}" --stonewall --offset "${offset}k" --size "${job#*:}k")
    if [[ $job == *-* ]]; then jobs+=(--bsrange "${job%:*}"); else jobs+=(--bs "${job%:*}"); fi
    offset=$((offset + ${job#*:}))
  done
  verified_io "$1" $((offset >> 10)) --iodepth 16 "${jobs[@]}"
}

# usage: start_load DISK. Repeats verified I/O until finish_load.
start_load() {
  rm -f "$WORK"/load.*
  (
    trap 'echo $? >"$WORK/load.status"' EXIT
    until [[ -e $WORK/load.stop ]]; do
      verified_io "$1" 8 --iodepth 16 --bsrange 4k-32k --size 4m --offset_increment 4m \
        --name load --numjobs 2
    done
  ) >"$WORK/load.log" 2>&1 &
  load_goes_on
}

finish_load() {
  touch "$WORK/load.stop"
  PATIENCE=200 eventually test -s "$WORK/load.status"
  cat "$WORK/load.log"
  contains "$WORK/load.status" 0
}

# usage: completed [CONTROLLER]. Prints how many reads and writes have completed on its paths.
completed() {
  local path counters sum=0
  for path in /sys/class/nvme/"${1:-}"*/nvme*n*; do
    read -ra counters <"$path/stat"
    sum=$((sum + counters[0] + counters[4]))
  done
  echo $sum
}

# usage: load_goes_on [CONTROLLER]
# shellcheck disable=SC2120 # Scenarios pass it.
load_goes_on() {
  local before
  before=$(completed "$@")
  eventually has_completed_or_ended $((before + 100)) "$@"
  [[ ! -e $WORK/load.status ]] || fail "the load has ended: $(<"$WORK/load.log")"
}

has_completed_or_ended() { [[ -e $WORK/load.status ]] || (($(completed "${@:2}") >= $1)); }

# Stops the server at a moment when it owes the host several writes, so that whatever is done next
# is sure to hit I/O in flight. SIGCONT lets it go on.
freeze_with_writes_in_flight() { eventually try_to_freeze; }

try_to_freeze() {
  has_writes_in_flight || return
  signal_server STOP
  sleep 0.2
  has_writes_in_flight && return
  signal_server CONT
  return 1
}

has_writes_in_flight() {
  local path writes
  for path in /sys/class/nvme/nvme*/nvme*n*; do
    read -r _ writes <"$path/inflight" && ((writes >= 4)) && return
  done
  return 1
}
