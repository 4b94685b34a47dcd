#!/usr/bin/env bash
# Installs the clients and the linters, unless that has been done already,
# and compiles the Java, Go and Rust programs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

for tool in npm python3 javac mvn go cargo; do
	if ! command -v "$tool" >/dev/null; then
		echo "no $tool: the client tests need Node.js 20.19, Python 3.10, JDK 17 and Rust 1.88, or later ones, with npm, Maven and Go" >&2
		exit 1
	fi
done

# Each install ends by copying its lock file, which marks it as complete and current.
install_python() {
	cd python
	cmp -s requirements.txt .venv/installed.txt && return
	python3 -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --requirement requirements.txt
	cp requirements.txt .venv/installed.txt
}

# fetch_jars FOLDER VERSION puts that version of the folder's client in FOLDER/target/VERSION.
fetch_jars() {
	local jars=$PWD/$1/target/$2
	cmp -s "$1/pom.xml" "$jars/installed.xml" && return
	rm -rf "$jars"
	mvn --batch-mode --quiet --file "$1/pom.xml" dependency:copy-dependencies -Dclient.version="$2" -DoutputDirectory="$jars"
	cp "$1/pom.xml" "$jars/installed.xml"
}

# compile_java FOLDER CLASSPATH
compile_java() {
	local inputs
	inputs=$(echo "$2" && cat java/*.java "$1"/*.java "$1/pom.xml")
	cmp -s "$1/target/compiled.txt" - <<<"$inputs" && return
	rm -rf "$1/target/classes"
	javac --release 17 -Xlint:all -Werror -proc:none -cp "$2" -d "$1/target/classes" "$1"/*.java
	echo "$inputs" >"$1/target/compiled.txt"
}

# Two runs of Maven must not fill its cache at once.
install_java() {
	local versions newest old new_attempt_id starter
	versions=$(node --print 'const { java, oldJava, newAttemptIdJava, starter } = require("./lib/versions"); [java, oldJava, newAttemptIdJava, starter].join(" ")')
	read -r newest old new_attempt_id starter <<<"$versions"
	for version in "$newest" "$old" "$new_attempt_id"; do
		fetch_jars java "$version"
	done
	fetch_jars spring "$starter"
	compile_java java "java/target/$newest/*"
	compile_java spring "java/target/classes:spring/target/$starter/*"
}

bash install-node.sh &
installs=($!)
install_python &
installs+=($!)
install_java &
installs+=($!)
CGO_ENABLED=0 go build -C go -buildvcs=false -o target/driver . &
installs+=($!)
cargo build --quiet --locked --manifest-path rust/Cargo.toml --target-dir rust/target &
installs+=($!)
failed=0
for install in "${installs[@]}"; do
	wait "$install" || failed=1
done
((failed == 0))
