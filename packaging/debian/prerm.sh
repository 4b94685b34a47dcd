#!/bin/sh
# Stops the node on removal, and not on an upgrade. The data folder and its user stay, even on a purge.
set -e

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl disable --now ferry.service
fi
