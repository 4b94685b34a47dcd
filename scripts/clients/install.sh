#!/usr/bin/env bash
# Installs the clients and the linters, unless that has been done already,
# and compiles the Java and Go programs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

for tool in npm python3 javac mvn go; do
	if ! command -v "$tool" >/dev/null; then
		echo "no $tool: the client tests need Node.js 20.19, Python 3.10 and JDK 17, or later ones, with npm, Maven and Go" >&2
		exit 1
	fi
done

# Each install ends by keeping a copy of its list, which shows that it is whole and current.
install_node() {
	cmp -s package-lock.json node_modules/.installed-lock.json && return
	npm ci --include=dev
	cp package-lock.json node_modules/.installed-lock.json
}

install_python() {
	cd python
	cmp -s requirements.txt .venv/installed.txt && return
	python3 -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --requirement requirements.txt
	cp requirements.txt .venv/installed.txt
}

install_java() {
	cd "$1"
	if ! cmp -s pom.xml target/installed.xml; then
		rm -rf target
		mvn --batch-mode --quiet dependency:copy-dependencies
		cp pom.xml target/installed.xml
	fi
	cat ./*.java | cmp -s - target/compiled.txt && return
	javac --release 17 -Xlint:all -Werror -proc:none -cp 'target/dependency/*' -d target/classes ./*.java
	cat ./*.java >target/compiled.txt
}

install_node &
installs=($!)
install_python &
installs+=($!)
# Two runs of Maven must not fill its cache at once.
{
	(install_java java)
	(install_java java-5.0)
} &
installs+=($!)
CGO_ENABLED=0 go build -C go -buildvcs=false -o target/driver . &
installs+=($!)
failed=0
for install in "${installs[@]}"; do
	wait "$install" || failed=1
done
((failed == 0))
