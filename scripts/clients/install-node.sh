#!/usr/bin/env bash
# Installs the Node client and the JavaScript linters, which scripts/classic uses too.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

# The copy of the lock file marks the install as complete and current.
cmp -s package-lock.json node_modules/.installed-lock.json && exit
npm ci --include=dev
cp package-lock.json node_modules/.installed-lock.json
