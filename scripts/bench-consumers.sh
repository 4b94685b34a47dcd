#!/usr/bin/env bash
# Measures the consumer figures of docs/performance.md on three local nodes with
# default settings. It needs Linux. Each row gets an empty cluster.
#
#   scripts/bench-consumers.sh [lite] [holes] [stuck] [backoff] [idle]
#
# PERCENT scales every size, and the variables below set each. A row that fails
# its check does not stop the others, but the script then exits with 1.
set -euo pipefail

# shellcheck source=scripts/lib/nodes.sh
source "$(dirname "$0")/lib/nodes.sh"

scaled() { echo $(($1 * ${PERCENT:-100} / 100)); }

lite_topics=${LITE_TOPICS:-$(scaled 1000000)}
holes=${HOLES:-$(scaled 1000000)}
message_groups=${MESSAGE_GROUPS:-$(scaled 100000)}
behind=${BEHIND:-$(scaled 100000)}
backoff=${BACKOFF:-$(scaled 1000000)}
backoff_groups=${BACKOFF_GROUPS:-$(scaled 5000)}
sends=${SENDS:-$(scaled 500000)}
# HOLD=lease is quicker: it takes long leases, where nack makes one call for each message.
hold=${HOLD:-nack}
polls=${POLLS:-$(scaled 5000)}
idle_seconds=${IDLE_SECONDS:-20}

failed=0
peaks=()

# Tracks each node's peak anonymous memory, in KiB. It forks no process, since it runs during the measurement.
sample() {
  local node name size
  for node in 1 2 3; do
    while read -r name size _; do
      if [[ $name == RssAnon: ]] && ((size > ${peaks[$node]:-0})); then peaks[node]=$size; fi
    done <"/proc/${pids[$node]}/status"
  done
}

# Prints each node's processor time so far, in clock ticks.
ticks() {
  local node
  for node in 1 2 3; do awk '{ printf "%d ", $14 + $15 }' "/proc/${pids[$node]}/stat"; done
}

# cpu LABEL TICKS STARTED prints each node's share of a core since then.
cpu() {
  awk -v label="$1" -v before="$2" -v after="$(ticks)" -v ms=$(($(now_ms) - $3)) -v hz="$(getconf CLK_TCK)" 'BEGIN {
    split(before, b); split(after, a)
    printf "  [%s] CPU", label
    for (n = 1; n <= 3; n++) printf " %.1f", (a[n] - b[n]) / hz * 100000 / ms
    printf " %% of a core, over %.1f s\n", ms / 1000
  }'
}

sizes() {
  local peak=() memory=() files=() disk=() node
  for node in 1 2 3; do
    peak+=($((peaks[node] / 1024)))
    memory+=("$(memory_of "$node")")
    files+=("$(find "$work/n$node" -type f 2>/dev/null | wc -l || true)")
    disk+=("$(du -sm "$work/n$node" 2>/dev/null | cut -f1 || true)")
  done
  echo "  [$1] memory ${memory[*]} MiB, peak ${peak[*]} MiB, files ${files[*]}, disk ${disk[*]} MiB"
}

# Starts `ferry bench consume`. Its topics and groups are kept, so that the sizes include them.
start_bench() {
  echo "== ferry bench consume $*"
  peaks=() ticks_before=$(ticks) started=$(now_ms)
  : >"$work/bench.log"
  "$ferry" bench consume --keep "$@" 2>"$work/bench.log" &
  runner=$!
}

running() { kill -0 "$runner" 2>/dev/null; }

finish_bench() {
  while sample && running; do sleep 0.25; done
  if ! wait "$runner"; then
    tail -n 5 "$work/bench.log" >&2
    failed=1
  fi
  cpu "whole run" "$ticks_before" "$started"
  sizes ended
}

bench() {
  start_bench "$@"
  finish_bench
}

row_lite() { bench --mode lite --count "$lite_topics"; }

row_holes() {
  bench --mode holes --count "$holes" --phase ack
  crash_and_restart
  bench --mode holes --count "$holes" --phase check
}

row_stuck() { bench --mode stuck --count "$message_groups" --behind "$behind"; }

row_backoff() { bench --mode backoff --count "$backoff" --groups "$backoff_groups" --sends "$sends" --hold "$hold"; }

# The benchmark runs 3 s longer than the CPU measurement, which must lie within it.
row_idle() {
  local before since
  start_bench --mode idle --count "$polls" --duration "$((idle_seconds + 3))s"
  while running && ! grep -q 'polls are waiting' "$work/bench.log"; do sleep 0.25; done
  if running; then
    before=$(ticks) since=$(now_ms)
    sleep "$idle_seconds"
    cpu "polls waiting" "$before" "$since"
  fi
  finish_bench
}

(($#)) || set -- lite holes stuck backoff idle
for row; do
  if ! declare -F "row_$row" >/dev/null; then
    echo "there is no row $row; give lite, holes, stuck, backoff or idle" >&2
    exit 2
  fi
done
for row; do
  fresh_cluster
  "row_$row"
done
((failed == 0))
