#!/usr/bin/env bash
# Runs the commands of docs/operating.md as they are written, on three hosts that
# it makes of namespaces. It needs Linux, root, iproute2 and bin/ferry.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
page=$root/docs/operating.md

if [[ ${1-} != inside ]]; then
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	# Whatever happens inside, the kernel ends the nodes and removes the network.
	timeout --signal KILL 5m unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" inside "$scratch"
	exit
fi
cd "$2"
export PATH=$root/bin:$PATH
unset "${!FERRY_@}"
hosts=(10.0.0.1 10.0.0.2 10.0.0.3)
declare -A pids

mount -t tmpfs tmpfs /run
ip -batch - <<<$'link set lo up\nlink add hub type bridge\naddr add 10.0.0.100/24 dev hub\nlink set hub up'
for i in "${!hosts[@]}"; do
	host=${hosts[i]}
	mkdir "$host"
	ip netns add "$host"
	ip link add "to$i" master hub up type veth peer name eth0 netns "$host"
	ip -netns "$host" -batch - <<<$'link set lo up\nlink set eth0 up\n'"addr add $host/24 dev eth0"
done

awk '/^```sh$/ { file = sprintf("block-%02d", ++n); next } /^```$/ { file = "" } file { print > file }' "$page"

# block TEXT names the first block of the page that holds TEXT, and notes its use.
block() {
	local found
	found=$(grep -lF -- "$1" block-?? | head -1)
	touch "used-${found:?no block of $page holds $1}"
	echo "./$found"
}

# here TEXT runs a block on the operator's machine, whose variables last.
here() {
	local file
	file=$(block "$1")
	sed 's/^/$ /' "$file"
	# shellcheck source=/dev/null
	source "$file"
}

# become HOST TEXT replaces this shell with a block on a node, which has its own /var/lib.
become() {
	local script
	script=$(<"$(block "$2")")
	unset "${!FERRY_@}"
	# shellcheck disable=SC2016 # The inner shell expands them.
	HOST=$1 exec ip netns exec "$1" bash -ec 'mount --bind "$HOST" /var/lib; eval "exec $0"' "$script"
}

start() {
	(become "$1" 'ferry serve') &>>"$1.log" &
	pids[$1]=$!
}

# lose HOST... ends nodes, and their disks with them.
lose() {
	local host
	for host; do
		kill -KILL "${pids[$host]}"
		wait "${pids[$host]}" 2>/dev/null || true
		rm -rf "${host:?}/ferry"
	done
}

stop() {
	kill -TERM "${pids[$1]}"
	wait "${pids[$1]}"
}

# expect_timer waits for the cluster, and fails unless the first order is still pending.
expect_timer() {
	ferry cluster init --wait 30s
	ferry timer list orders --json | grep -F '"order-41"'
}

trap 'tail -n 20 ./*.log >&2' ERR
here 'cert init'
for host in "${hosts[@]}"; do start "$host"; done
here 'cluster init'
here 'user add'
here 'message find'

lose 10.0.0.3
start 10.0.0.3
here 'cluster remove'

for HOST in "${hosts[@]}"; do
	here 'can-stop'
	stop "$HOST"
	start "$HOST"
done
here 'ferry backup'

stop 10.0.0.1
ferry send orders 'order 42 is paid' --key order-42
stop 10.0.0.3
lose 10.0.0.2
(become 10.0.0.1 'recover --data /var/lib/ferry --dry-run')
rm "$(block 'recover --data /var/lib/ferry --dry-run')"
(become 10.0.0.1 'recover --data /var/lib/ferry')
start 10.0.0.1
expect_timer

# The one node that has the second order returns.
start 10.0.0.3
until ferry cluster status | grep -F '10.0.0.3 keeps 1 folder'; do sleep 0.2; done
(
	unset "${!FERRY_@}"
	mount --bind 10.0.0.3 /var/lib
	here 'set-aside/'
	wait
	umount /var/lib
)
here '--ignore'
ferry message find orders --key order-42 | grep -F 'order 42 is paid'

lose 10.0.0.1 10.0.0.3
(become 10.0.0.1 'restore ferry.backup --data')
start 10.0.0.1
expect_timer
here 'timer resume'
start 10.0.0.2
ferry cluster join 10.0.0.2:8081 --wait 30s
# The users came back too.
FERRY_TLS_CERT='' FERRY_TLS_KEY='' ferry timer cancel orders --key order-41 --access-key shop --secret-file shop.secret

for file in block-??; do
	[[ -e used-$file ]] || { echo "this block of $page was not run: $(<"$file")" >&2 && exit 1; }
done
echo "every command of $page ran"
