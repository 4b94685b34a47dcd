#!/usr/bin/env bash
# Builds dist/ anew: a tarball for each platform, a .deb for each Linux one, and
# their checksums. `make dist` runs it, once bin/ferry is built.
#
#   packaging/dist.sh VERSION OS/ARCH...
#
# With GNU tar and one Go release, a commit always gives the same bytes.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
umask 022

version=$1
shift
if [[ ! $version =~ ^[A-Za-z0-9][A-Za-z0-9.+-]*$ ]]; then
	echo "the version '$version' cannot name a package; set VERSION to letters, digits, dots, plus and minus signs" >&2
	exit 2
fi
go=${GO:-go}
if [[ -z ${SOURCE_DATE_EPOCH:-} && -e .git ]]; then
	SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
fi
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(date +%s)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints the licence of each module that is linked in.
licences() {
	local module folder file
	{
		echo "Go $("$go" env GOROOT)"
		GOOS=$os GOARCH=$arch "$go" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/node
	} | LC_ALL=C sort -u | while read -r module folder; do
		shopt -s nocaseglob nullglob
		for file in "$folder"/{LICEN[CS]E,COPYING,NOTICE}*; do
			if [[ -f $file ]]; then
				printf '===== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(cat "$file")"
			fi
		done
	done
}

tarball() {
	local same_bytes=(--uid 0 --gid 0)
	if [[ $(tar --version) == *GNU* ]]; then
		same_bytes=(--sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0)
	fi
	tar -C "$work" --numeric-owner "${same_bytes[@]}" -cf - "$name" | gzip -n >"$work/dist/$name.tar.gz"
}

# Prints a version that dpkg sorts correctly: 1.2.0~rc1, then 1.2.0, then 1.2.0+3.gabc for three commits later.
debian_version() {
	if [[ ! $version =~ ^v?[0-9]+\. ]]; then
		echo "0.0.0+$SOURCE_DATE_EPOCH.${version//-/.}"
	else
		sed -E 's/^v//; s/-dirty$/+dirty/; s/-([0-9]+)-g/+\1.g/; s/-/~/; s/-/./g' <<<"$version"
	fi
}

deb() {
	local root=$work/deb-$arch script
	mkdir -p "$root"/{DEBIAN,etc/ferry}
	mv "$work/$name" "$root/usr"
	# Debian's zsh looks for packages' completions here.
	mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
	install -m 644 packaging/ferry.toml "$root/etc/ferry/"
	mkdir -p "$root"/usr/lib/{systemd/system,sysusers.d}
	install -m 644 packaging/ferry.service "$root/usr/lib/systemd/system/"
	install -m 644 packaging/debian/sysusers.conf "$root/usr/lib/sysusers.d/ferry.conf"
	install -m 644 packaging/debian/conffiles "$root/DEBIAN/"
	for script in postinst prerm; do
		install -m 755 "packaging/debian/$script.sh" "$root/DEBIAN/$script"
	done
	local kibibytes=$(($(find "$root" -type f -exec cat {} + | wc -c) / 1024))
	sed "s/@VERSION@/$(debian_version)/; s/@ARCHITECTURE@/$arch/; s/@SIZE@/$kibibytes/" packaging/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$work/dist" >/dev/null
}

mkdir "$work/dist"
for platform in "$@"; do
	os=${platform%/*} arch=${platform#*/}
	name=ferry-$version-$os-$arch
	echo "building $name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch "$go" build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" -o "$work/ferry" ./cmd/node
	sh packaging/stage.sh "$work/ferry" "$work/$name"
	licences >"$work/$name/share/doc/ferry/third-party-licences.txt"
	tarball
	if [[ $platform == linux/amd64 || $platform == linux/arm64 ]]; then
		if command -v dpkg-deb >/dev/null; then deb; else echo "no .deb for $platform: dpkg-deb is not installed" >&2; fi
	fi
done

sum=(shasum -a 256)
if command -v sha256sum >/dev/null; then sum=(sha256sum); fi
(cd "$work/dist" && "${sum[@]}" ferry* >SHA256SUMS)
rm -rf dist
mv "$work/dist" dist
ls -l dist
