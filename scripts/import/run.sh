#!/usr/bin/env bash
# Imports a real RocketMQ of two brokers while it is in use, and checks what then arrives from
# Ferry. Both run in a network namespace that has only loopback. It takes at least 4 minutes.
#
#   scripts/import/run.sh [VERSION]      5.5.0 by default; 4.9.7 works too
#
# Needs Linux, Go, JDK 17, Maven, unshare and ip. After a failure the logs are kept.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

version=${1:-5.5.0}
jars=$PWD/bin/rocketmq-$version
if [[ ! -e $jars/complete ]]; then
	mvn --batch-mode --quiet --file scripts/import/pom.xml "-Drocketmq.version=$version" \
		dependency:copy-dependencies -DincludeScope=runtime "-DoutputDirectory=$jars"
	touch "$jars/complete"
fi

scratch=$(mktemp -d "${TMPDIR:-/tmp}/ferry-import.XXXXXX")
finish() {
	if (($? == 0)); then
		rm -rf "$scratch"
	else
		rm -rf "$scratch"/*/store "$scratch"/ferry "$scratch"/import.test
		echo "logs are in $scratch" >&2
	fi
}
trap finish EXIT
go build -o "$scratch/ferry" ./cmd/node
go test -c -tags rocketmq -o "$scratch/import.test" ./scripts/import

isolate=(unshare --net)
if ((EUID != 0)); then
	isolate+=(--map-root-user)
fi
"${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
	"$scratch/import.test" -test.v -test.timeout=20m -dir "$scratch" -jars "$jars" -version "$version"
