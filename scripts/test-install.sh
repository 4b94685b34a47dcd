#!/usr/bin/env bash
# Installs Ferry as a user would, from a git URL and from this machine's tarball, deletes the source, and
# smoke-tests each copy on loopback. It also tests an application that imports the public packages.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset MAKEFLAGS MAKELEVEL VERSION DESTDIR "${!FERRY_@}" "${!GIT_@}"

work=$(mktemp -d)
broker=
finish() {
	if [[ $broker ]]; then kill -9 "$broker" && wait "$broker" 2>/dev/null; fi || true
	rm -rf "$work"
}
trap finish EXIT

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# expect TEXT COMMAND... checks that a command succeeds, and prints the text.
expect() {
	local printed
	printed=$("${@:2}") || fail "${*:2}"
	[[ $printed == *"$1"* ]] || fail "${*:2} did not print '$1', but: $printed"
}

# Commits the files as they are now, so that a change can be tested before it is committed.
publish() {
	local git=(env GIT_CONFIG_GLOBAL=/dev/null git --git-dir "$work/ferry.git" --work-tree . -c user.name=test -c user.email=test@localhost)
	git init --quiet --bare "$work/ferry.git"
	"${git[@]}" add --all
	"${git[@]}" commit --quiet --message Test
	"${git[@]}" tag v1.2.3-rc1
}

check_deb() {
	local deb=$1
	expect 1.2.3~rc1 dpkg-deb --field "$deb" Version
	dpkg-deb --extract "$deb" "$work/deb"
	cmp "$work/deb/usr/bin/ferry" "$work/from tarball/bin/ferry"
	expect 'ExecStart=/usr/bin/ferry serve --config /etc/ferry/ferry.toml' cat "$work/deb/usr/lib/systemd/system/ferry.service"
	cmp "$work/deb/etc/ferry/ferry.toml" packaging/ferry.toml
}

# smoke_test PREFIX runs a broker in a new folder, with the config file that was installed.
smoke_test() {
	local prefix=$1 file received
	local ferry=$prefix/bin/ferry
	cd "$(mktemp -d "$work/run.XXXXXX")"
	expect 'ferry v1.2.3-rc1 ' "$ferry" version
	for file in bash-completion/completions/ferry zsh/site-functions/_ferry fish/vendor_completions.d/ferry.fish doc/ferry/docs/install.md; do
		[[ -s $prefix/share/$file ]] || fail "$prefix/share/$file is missing"
	done

	: >greeting
	"$ferry" serve --config "$prefix/share/doc/ferry/packaging/ferry.toml" --data data \
		--listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 --http-listen 127.0.0.1:0 >greeting 2>log &
	broker=$!
	local deadline=$((SECONDS + 60))
	until [[ $(cat greeting) =~ clients\ (127[0-9.:]+), ]]; do
		if ((SECONDS > deadline)) || ! kill -0 "$broker"; then fail "the broker did not start: $(cat log)"; fi
		sleep 0.05
	done
	export FERRY_SERVER=${BASH_REMATCH[1]}
	"$ferry" cluster init >/dev/null

	expect '"due"' "$ferry" send orders 'order 41 is unpaid' --key order-41 --delay 30m --json
	expect '"due"' "$ferry" send orders 'order 42 is unpaid' --key order-42 --delay 300ms --json
	expect order-41 "$ferry" timer list orders
	"$ferry" timer cancel orders --key order-41 >/dev/null
	received=$("$ferry" receive orders --group billing --wait 1m --json)
	[[ $received == *'"body":"order 42 is unpaid"'* ]] || fail "received: $received"
	expect '"timers_pending":0' "$ferry" topic describe orders --json
	expect '"backlog":0' "$ferry" group describe billing --json

	kill "$broker"
	wait "$broker" || fail "the broker did not stop cleanly: $(cat log)"
	broker=
	unset FERRY_SERVER
	echo "ok: ${prefix##*/}"
}

# Tests an application in a module of its own, which imports the client and ferrytest from a clone.
test_application() (
	cp -R ferrytest/testdata/shop "$work/shop"
	cd "$work/shop"
	go mod init example.com/shop 2>/dev/null
	go work init . "$1"
	go test -count 1 .
)

publish
git clone --quiet "file://$work/ferry.git" "$work/clone"
make --silent -C "$work/clone" install dist PREFIX="$work/from git" PLATFORMS="$(go env GOOS)/$(go env GOARCH)" >/dev/null
mv "$work/clone/dist" "$work/dist"
test_application "$work/clone"
rm -rf "$work/clone"

(cd "$work/dist" && if command -v sha256sum >/dev/null; then sha256sum -c SHA256SUMS; else shasum -a 256 -c SHA256SUMS; fi)
mkdir "$work/from tarball"
tar -xzf "$work"/dist/*.tar.gz -C "$work/from tarball" --strip-components 1
# The binary lists the modules that are in it.
for module in $(go version -m "$work/from tarball/bin/ferry" | awk '$1 == "dep" { print $2 }'); do
	grep -qF "===== $module@" "$work/from tarball/share/doc/ferry/third-party-licences.txt" || fail "the tarball has no licence for $module"
done
if command -v dpkg-deb >/dev/null && [[ $(go env GOOS) == linux ]]; then check_deb "$work"/dist/*.deb; fi

source=$PWD
smoke_test "$work/from git"
smoke_test "$work/from tarball"

make --silent -C "$source" uninstall PREFIX="$work/from git"
left=$(find "$work/from git" -type f)
[[ -z $left ]] || fail "uninstall left $left"
