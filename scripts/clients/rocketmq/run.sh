#!/usr/bin/env bash
# Runs the official clients, and the cases of parity/, against real RocketMQ, in a network
# namespace that has only loopback, to check what docs/from-rocketmq.md says of it.
#
#   scripts/clients/rocketmq/run.sh [parity] [rocketmq/NAME.test.js ...]
#
# Needs Linux, Go, unshare, ip and what install.sh asks for. After a failure the
# logs are kept.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if (($# == 0)); then
	set -- parity rocketmq/*.test.js
fi
parity=
if [[ $1 == parity ]]; then
	parity=yes
	shift
fi

if (($# > 0)); then
	bash install.sh
fi
unset grpc_proxy https_proxy http_proxy

scratch=$(mktemp -d "${TMPDIR:-/tmp}/ferry-rocketmq.XXXXXX")
finish() {
	if (($? == 0)); then
		rm -rf "$scratch"
	else
		rm -rf "$scratch"/*/broker*/store
		echo "logs are in $scratch" >&2
	fi
}
trap finish EXIT
go -C ../bench build -buildvcs=false -o "$scratch/beside" ./rocketmq/beside

settings=(
	# Features that are off by default: recall, SQL92 filters, lite topics and mixed topics.
	-set recallMessageEnable=true -set enablePropertyFilter=true -set enableLmq=true -set enableMultiDispatch=true -set enableMixedMessageType=true
	# Defaults that the benchmark turns off.
	-set autoCreateSubscriptionGroup=true -set autoCreateTopicEnable=true
	# Quick transaction checks. A decision must be recorded before the next, or it is asked for again.
	-set transactionTimeOut=2000 -set transactionCheckInterval=5000 -set transactionOpBatchInterval=200
)
# Each part gets a new cluster.
beside() {
	mkdir "$scratch/$1"
	TMPDIR=$scratch "$scratch/beside" -dir "$scratch/$1" "${settings[@]}" "${@:2}"
}

failed=0
if [[ $parity ]]; then
	go test -c -o "$scratch/parity.test" ./rocketmq/parity
	(cd rocketmq/parity && beside parity "$scratch/parity.test" -test.v -test.timeout=20m) | grep -v '^=== ' || failed=1
fi
if (($# > 0)); then
	beside clients node --test --test-concurrency=1 --test-force-exit --test-timeout=900000 --test-reporter=spec "$@" || failed=1
fi
((failed == 0))
