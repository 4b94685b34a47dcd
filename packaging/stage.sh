#!/bin/sh
# Lays Ferry out under a prefix, the same for `make install`, the tarballs and the .deb.
#
#   packaging/stage.sh BINARY PREFIX
#
# Run it from the project's root. The completions come from bin/ferry, since BINARY
# may be for another machine.
set -eu
binary=$1 prefix=$2
umask 022

mkdir -p "$prefix/bin"
install -m 755 "$binary" "$prefix/bin/ferry"

completion() {
	mkdir -p "$prefix/share/$2"
	bin/ferry completion "$1" >"$prefix/share/$2/$3"
}
completion bash bash-completion/completions ferry
completion zsh zsh/site-functions _ferry
completion fish fish/vendor_completions.d ferry.fish

# The pages keep their relative paths, so that their links work.
find README.md CHANGELOG.md docs packaging/alerts.yml packaging/ferry.service packaging/ferry.toml packaging/helm -type f | while read -r file; do
	mkdir -p "$prefix/share/doc/ferry/$(dirname "$file")"
	install -m 644 "$file" "$prefix/share/doc/ferry/$file"
done
