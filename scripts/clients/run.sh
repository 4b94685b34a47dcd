#!/usr/bin/env bash
# Runs the official RocketMQ clients against real Ferry processes on loopback.
#
#   scripts/clients/run.sh [test/NAME.test.js ...]
#
# FERRY names the binary (default: bin/ferry), and JOBS how many files run at once.
# CLIENTS picks the clients of the feature and outage suites, as CLIENTS=spring,rust.
# OLD_JAVA and SPRING_STARTER name other versions, as OLD_JAVA=5.0.3 CLIENTS=java503.
# Needs Go, openssl and what install.sh asks for. After a failure the logs are kept.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
FERRY=${FERRY:-$here/../../bin/ferry}
if [[ ! -x $FERRY ]]; then
	echo "no Ferry binary at $FERRY: run make, or set FERRY" >&2
	exit 1
fi
FERRY=$(cd "$(dirname "$FERRY")" && pwd)/$(basename "$FERRY")
export FERRY

cd "$here"
bash install.sh

# gRPC would send loopback calls to a proxy, and these would configure the nodes.
unset grpc_proxy https_proxy http_proxy "${!FERRY_@}"

scratch=$(mktemp -d "${TMPDIR:-/tmp}/ferry-clients.XXXXXX")
finish() {
	if (($? == 0)); then
		rm -rf "$scratch"
	else
		echo "logs are in $scratch" >&2
	fi
}
trap finish EXIT

# Each file runs its own clusters, and mostly waits, so two at a time suit two cores.
# The client can leave a timer running after its shutdown, hence the forced exit.
run() {
	TMPDIR=$scratch node --test --test-concurrency="${JOBS:-2}" --test-force-exit --test-timeout=600000 --test-reporter=spec "$@"
}

if (($# > 0)); then
	run "$@"
	exit
fi
# These files must meet deadlines of their own, and use little CPU. So they run first, together.
timing_sensitive=(test/{messages,recall,timers}.test.js)
# Each of these files saturates both cores, and the outage tests must meet the clients' default timeouts. So
# they run one at a time.
cpu_heavy=(test/{,secured-}{features,outage}.test.js)
others=()
for file in test/*.test.js; do
	[[ " ${timing_sensitive[*]} ${cpu_heavy[*]} " == *" $file "* ]] || others+=("$file")
done
failed=0
JOBS=${JOBS:-3} run "${timing_sensitive[@]}" || failed=1
JOBS=${JOBS:-1} run "${cpu_heavy[@]}" || failed=1
run "${others[@]}" || failed=1
((failed == 0))
