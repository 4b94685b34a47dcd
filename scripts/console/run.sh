#!/usr/bin/env bash
# Runs the web console in headless Chromium against real Ferry processes on loopback.
#
#   scripts/console/run.sh [test/NAME.test.js ...]
#   scripts/console/run.sh --screenshot [DIR [REGEXP]]    remakes docs/console.png; DIR gets every view, or those that match
#
# FERRY names the binary (default: bin/ferry), and CHROMIUM the browser (default: the
# one on PATH). After a failure the nodes' logs are kept.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
FERRY=$(realpath "${FERRY:-$here/../../bin/ferry}" 2>/dev/null || true)
CHROMIUM=${CHROMIUM:-$(command -v chromium || command -v chromium-browser || true)}
[[ -x $FERRY ]] || missing="no Ferry binary: run make, or set FERRY"
[[ -x $CHROMIUM ]] || missing="no Chromium: install it (on Debian, the package chromium), or set CHROMIUM to its path"
if [[ -n ${missing:-} ]]; then
	echo "$missing" >&2
	exit 1
fi
export FERRY CHROMIUM
unset "${!FERRY_@}" # They would configure the nodes.
bash "$here/install.sh"

TMPDIR=$(mktemp -d "${TMPDIR:-/tmp}/ferry-console.XXXXXX")
export TMPDIR
trap 'if (($? == 0)); then rm -rf "$TMPDIR"; else echo "logs are in $TMPDIR" >&2; fi' EXIT

if [[ ${1:-} == --screenshot ]]; then
	node "$here/screenshot.js" "${@:2}"
else
	cd "$here"
	(($# > 0)) || set -- test/*.test.js
	# The tests spend about half their time waiting for a refresh or an election.
	node --test --test-concurrency=3 --test-timeout=300000 --test-reporter=spec "$@"
fi
