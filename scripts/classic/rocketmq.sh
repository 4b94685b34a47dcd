#!/usr/bin/env bash
# Runs the scenarios against real RocketMQ, in a network namespace that has only loopback.
#
#   scripts/classic/rocketmq.sh
#
# It takes CLASSIC and ONLY, as run.sh does. Needs Linux, unshare, ip and what install.sh asks for.
# After a failure the logs are kept.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

bash install.sh
unset grpc_proxy https_proxy http_proxy NAMESRV_ADDR

scratch=$(mktemp -d "${TMPDIR:-/tmp}/ferry-rocketmq.XXXXXX")
finish() {
	if (($? == 0)); then
		rm -rf "$scratch"
	else
		rm -rf "$scratch"/broker*/store
		echo "logs are in $scratch" >&2
	fi
}
trap finish EXIT
go -C ../bench build -buildvcs=false -o "$scratch/beside" ./rocketmq/beside

settings=(
	# Features that are off by default: recall, SQL92 filters, trace and mixed topics.
	-set recallMessageEnable=true -set enablePropertyFilter=true -set traceTopicEnable=true -set enableMixedMessageType=true
	# Defaults that the benchmark turns off.
	-set autoCreateSubscriptionGroup=true -set autoCreateTopicEnable=true
	# Transactions are checked as often as lib/site.js has Ferry check them.
	-set transactionTimeOut=2000 -set transactionCheckInterval=5000 -set transactionOpBatchInterval=200
)
# The run is too short to repay the servers' optimising compiler.
TMPDIR=$scratch JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1 "$scratch/beside" -dir "$scratch" "${settings[@]}" \
	env -u JDK_JAVA_OPTIONS node --test --test-force-exit --test-timeout=1800000 --test-reporter=spec optional/rocketmq.test.js
