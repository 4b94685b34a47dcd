#!/usr/bin/env bash
# Installs the classic clients, unless that has been done already, and compiles their drivers.
#
#   scripts/classic/install.sh [PROFILE ...]
#
# The profiles are those of pom.xml. By default it installs all but stream.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

for tool in npm javac mvn go; do
	if ! command -v "$tool" >/dev/null; then
		echo "no $tool: the classic client tests need Node.js 20.19 and JDK 17, or later ones, with npm, Maven and Go" >&2
		exit 1
	fi
done
(($# > 0)) || set -- java4 java5 spring mqadmin mqadmin4

# fetch_jars PROFILE puts its jars in target/PROFILE. A copy of the pom marks them as complete and current.
fetch_jars() {
	cmp -s pom.xml "target/$1/installed.xml" && return
	rm -rf "target/$1"
	mvn --batch-mode --quiet --activate-profiles "$1" dependency:copy-dependencies -DoutputDirectory="$PWD/target/$1"
	cp pom.xml "target/$1/installed.xml"
}

# compile PROFILE SOURCE...
compile() {
	local folder=target/$1
	cat "${@:2}" | cmp -s - "$folder/compiled.txt" && return
	rm -rf "$folder/classes"
	# Some jars name others that are optional, or annotations that they do not bring.
	javac -J-XX:TieredStopAtLevel=1 --release 17 -Xlint:all,-path,-classfile -Werror -proc:none -cp "$folder/*" -d "$folder/classes" "${@:2}"
	cat "${@:2}" >"$folder/compiled.txt"
}

# Two runs of Maven must not fill its cache at once.
install_java() {
	for profile; do
		fetch_jars "$profile"
		case $profile in
		java4) compile java4 java/*.java java/v4/*.java ;;
		java5) compile java5 java/*.java java/v5/*.java ;;
		spring) compile spring java/*.java java/v5/*.java spring/*.java ;;
		mqadmin | mqadmin4) compile "$profile" mqadmin/*.java ;;
		stream) compile stream stream/*.java ;;
		esac
	done
}

bash ../clients/install-node.sh &
installs=($!)
install_java "$@" &
installs+=($!)
CGO_ENABLED=0 go build -C go -buildvcs=false -o ../target/go/ ./driver ./example &
installs+=($!)
failed=0
for install in "${installs[@]}"; do
	wait "$install" || failed=1
done
((failed == 0))
