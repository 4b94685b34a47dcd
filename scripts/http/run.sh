#!/usr/bin/env bash
# Tests the HTTP API of a real node on loopback: the README's curl commands, a client that is
# generated from the OpenAPI document, and requests that are generated from its schemas.
#
#   scripts/http/run.sh [ARGUMENT ...]    such as --max-examples 200 --seed 7, for schemathesis
#
# FERRY names the binary (default: bin/ferry), and the ports are the 23 after PORT.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
unset "${!FERRY_@}" # They would configure the node.
FERRY=$(realpath "${FERRY:-$here/../../bin/ferry}") PORT=${PORT:-18300}
# shellcheck source=scripts/lib/nodes.sh
source "$here/../lib/nodes.sh"
cd "$here"

# The copy marks the install as complete and current.
if ! cmp -s requirements.txt .venv/installed.txt; then
	python3 -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --requirement requirements.txt
	cp requirements.txt .venv/installed.txt
fi
export PATH=$here/.venv/bin:$PATH no_proxy='*' NO_PROXY='*' PYTHONDONTWRITEBYTECODE=1

start_node 1
"$ferry" cluster init --server "127.0.0.1:$((port + 1))" --wait 30s >/dev/null
http=127.0.0.1:$((port + 21))

echo "== the README's curl commands"
printf '%s\n' "connect-to = 127.0.0.1:8083:$http" silent show-error fail-with-body >"$work/.curlrc"
grep '^curl http://127.0.0.1:8083/v1/' ../../README.md | CURL_HOME=$work bash -e | tee "$work/readme.out"
grep -q '"body":"call back".*"due":' "$work/readme.out"

echo "== a generated client"
curl --fail --silent --show-error "http://$http/v1/openapi.json" --output "$work/openapi.json"
openapi-python-client generate --path "$work/openapi.json" --output-path "$work/ferry_client" --meta none --fail-on-warning
# The script is checked here, since its types come from the client.
ruff check --no-cache .
ruff format --no-cache --diff .
MYPYPATH=$work mypy --cache-dir .venv/mypy-cache ./*.py
PYTHONPATH=$work python main_job.py "http://$http"

echo "== generated requests"
(($# > 0)) || set -- --max-examples 10
cp schemathesis.toml hooks.py "$work"
cd "$work" # It writes its cache where it runs.
schemathesis run openapi.json --url "http://$http" --phases examples,fuzzing "$@"
if grep 'panic\|\[ERROR\]' n1.log; then exit 1; fi
