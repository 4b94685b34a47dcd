#!/usr/bin/env bash
# Runs RocketMQ's classic clients against real Ferry processes on loopback.
#
#   scripts/classic/run.sh [test/NAME.test.js | optional/NAME.test.js ...]
#
# FERRY names the binary (default: bin/ferry). CLASSIC picks clients, as CLASSIC=java4,java5,spring,go,
# and ONLY the scenarios, by a regular expression. SECURED names the client that runs secured (java5), and SPLIT the
# clusters whose topics have two shards, as SPLIT=plain,secured or SPLIT=none (plain).
# Needs what install.sh asks for. After a failure the logs are kept.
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
[[ $* != *stream* ]] || bash install.sh stream

# gRPC would send loopback calls to a proxy, and the others would configure the nodes or the clients.
unset grpc_proxy https_proxy http_proxy NAMESRV_ADDR "${!FERRY_@}"

scratch=$(mktemp -d "${TMPDIR:-/tmp}/ferry-classic.XXXXXX")
finish() {
	if (($? == 0)); then
		rm -rf "$scratch"
	else
		echo "logs are in $scratch" >&2
	fi
}
trap finish EXIT

# The files run one at a time, since the clients must meet their default timeouts.
(($# > 0)) || set -- test/*.test.js
TMPDIR=$scratch node --test --test-concurrency=1 --test-force-exit --test-timeout=1800000 --test-reporter=spec "$@"
