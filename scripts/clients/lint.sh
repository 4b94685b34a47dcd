#!/usr/bin/env bash
# Lints the JavaScript, Python, Java, Go and Rust here, and checks the types of all but the tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

# This compiles the Java, with every warning an error.
bash install.sh

node_modules/.bin/eslint --max-warnings 0 .
node_modules/.bin/tsc --project tsconfig.json

[[ -z $(gofmt -l go) ]]
go vet -C go .

cd rust
cargo fmt --check
# `cargo clippy` would compile every dependency a second time.
RUSTC_WORKSPACE_WRAPPER=clippy-driver cargo rustc --quiet --locked --target-dir target -- --deny warnings

cd ../python
.venv/bin/ruff check --no-cache .
.venv/bin/ruff format --no-cache --diff .
.venv/bin/python -m mypy --cache-dir .venv/mypy-cache ./*.py

cd ../java
mvn --batch-mode --quiet checkstyle:check
