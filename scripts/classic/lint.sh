#!/usr/bin/env bash
# Lints the JavaScript, Java and Go here, and checks the types of lib/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

# This compiles the Java, with every warning an error.
bash install.sh

../clients/node_modules/.bin/eslint --max-warnings 0 --config ../clients/eslint.config.js --ignore-pattern target .
../clients/node_modules/.bin/tsc --project tsconfig.json

[[ -z $(gofmt -l go) ]]
go vet -C go ./...

mvn --batch-mode --quiet checkstyle:check
