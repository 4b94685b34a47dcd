#!/bin/sh
# Creates the user. It starts and restarts nothing: a cluster's nodes must be restarted one at a time, which
# only an operator can coordinate.
set -e

if [ "$1" = configure ]; then
	systemd-sysusers ${DPKG_ROOT:+--root="$DPKG_ROOT"} ferry.conf
	if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
		systemctl daemon-reload
	fi
fi
