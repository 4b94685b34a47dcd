#!/usr/bin/env bash
# Lints the console's JavaScript and its tests, and checks the types of all but the tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

here=scripts/console
bash $here/install.sh
$here/node_modules/.bin/eslint --config $here/eslint.config.js --max-warnings 0 transport/console $here
$here/node_modules/.bin/tsc --project $here
$here/node_modules/.bin/tsc --project $here/lib
