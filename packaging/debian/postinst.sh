#!/bin/sh
# Makes the user. It starts nothing and restarts nothing: the nodes of a cluster
# must be restarted one at a time, and only an operator knows whose turn it is.
set -e

if [ "$1" = configure ]; then
	systemd-sysusers ${DPKG_ROOT:+--root="$DPKG_ROOT"} ferry.conf
	if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
		systemctl daemon-reload
	fi
fi
