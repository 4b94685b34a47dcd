#!/usr/bin/env bash
# Installs Playwright and the linters, unless that has been done already.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

if ! command -v npm >/dev/null; then
	echo "no npm: the console's tests need Node.js 20.19 or later, with npm" >&2
	exit 1
fi
if ! cmp -s package-lock.json node_modules/.installed-lock.json; then
	npm ci --include=dev
	cp package-lock.json node_modules/.installed-lock.json
fi
