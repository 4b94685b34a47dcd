#!/usr/bin/env bash
# Measures the memory of COUNT schedules (a million) on three local nodes with default
# settings, as they are created, at rest, and while all are due at once. It needs Linux.
set -euo pipefail

# shellcheck source=scripts/lib/nodes.sh
source "$(dirname "$0")/lib/nodes.sh"

count=${COUNT:-1000000}

# Runs a command, and prints its time and each node's peak of anonymous memory.
measure() {
  local label=$1 started=$SECONDS peaks=(0 0 0) node memory runner
  "${@:2}" >/dev/null &
  runner=$!
  while kill -0 "$runner" 2>/dev/null; do
    for node in 0 1 2; do
      memory=$(memory_of $((node + 1)))
      peaks[node]=$((memory > peaks[node] ? memory : peaks[node]))
    done
    sleep 1
  done
  wait "$runner"
  echo "$label: $((SECONDS - started)) s, at most ${peaks[*]} MiB"
}

fire_all() {
  "$ferry" timer resume jobs
  until (($("$ferry" topic describe jobs --json | grep -o '"next_offset": *[0-9]*' | grep -o '[0-9]*$') >= count)); do sleep 1; done
}

fresh_cluster
# The pause keeps every tick back, so that all are due when it ends.
"$ferry" topic create jobs >/dev/null
"$ferry" timer pause jobs >/dev/null
awk -v count="$count" 'BEGIN { for (i = 0; i < count; i++) printf "[schedules.user-%d]\ntopic = \"jobs\"\nevery = \"5m\"\nbody = \"%0100d\"\n", i, i }' >"$work/schedules.toml"
measure "creating $count" "$ferry" apply "$work/schedules.toml"
sleep 270
measure "at rest" sleep 30
measure "firing all" fire_all
