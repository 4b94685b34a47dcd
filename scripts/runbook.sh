#!/usr/bin/env bash
# Runs the commands of docs/operating.md as they are written, on four hosts that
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
spare=10.0.0.4
declare -A pids

mount -t tmpfs tmpfs /run
ip -batch - <<<$'link set lo up\nlink add hub type bridge\naddr add 10.0.0.100/24 dev hub\nlink set hub up'
for host in "${hosts[@]}" "$spare"; do
	mkdir "$host"
	ip netns add "$host"
	ip link add "to${host##*.}" master hub up type veth peer name eth0 netns "$host"
	ip -netns "$host" -batch - <<<$'link set lo up\nlink set eth0 up\n'"addr add $host/24 dev eth0"
done

awk '/^```sh$/ { file = sprintf("block-%02d", ++n); next } /^```$/ { file = "" } file { print > file }' "$page"

# find_block TEXT prints the file of the first code block that contains TEXT, and marks the block as used.
find_block() {
	local found
	found=$(grep -lF -- "$1" block-?? | head -1)
	touch "used-${found:?no block of $page holds $1}"
	echo "./$found"
}

# run_here TEXT sources a block on the operator's machine, so its variables persist.
run_here() {
	local file
	file=$(find_block "$1")
	sed 's/^/$ /' "$file"
	# shellcheck source=/dev/null
	source "$file"
}

# exec_on HOST TEXT replaces this shell with a block that runs on a node, which has its own /var/lib.
exec_on() {
	local script
	script=$(<"$(find_block "$2")")
	unset "${!FERRY_@}"
	# shellcheck disable=SC2016 # The inner shell expands them.
	HOST=$1 exec ip netns exec "$1" bash -ec 'mount --bind "$HOST" /var/lib; eval "exec $0"' "$script"
}

start() {
	(exec_on "$1" 'ferry serve') &>>"$1.log" &
	pids[$1]=$!
}

# destroy HOST... kills nodes and deletes their data.
destroy() {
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

# await_voters waits until all three nodes vote, and are up.
await_voters() {
	ferry cluster init --wait 30s --server 10.0.0.3:8081
	ferry cluster can-stop 10.0.0.1 --wait 1m
}

trap 'tail -n 20 ./*.log >&2' ERR
run_here 'cert init'
for host in "${hosts[@]}"; do start "$host"; done
run_here 'cluster init'
FERRY_TLS_CERT='' FERRY_TLS_KEY='' ferry user list --access-key admin --secret-file admin.secret
run_here 'user add'
run_here 'message find'

# A wiped node replaces itself.
await_voters
destroy 10.0.0.3
start 10.0.0.3
await_voters
run_here 'cluster remove'
run_here 'cluster join'

for HOST in "${hosts[@]}"; do
	run_here 'can-stop'
	stop "$HOST"
	start "$HOST"
done
run_here 'ferry backup'

stop 10.0.0.1
ferry send orders 'order 42 is paid' --key order-42
stop 10.0.0.3
destroy 10.0.0.2
(exec_on 10.0.0.1 'recover --data /var/lib/ferry --dry-run')
rm "$(find_block 'recover --data /var/lib/ferry --dry-run')"
(exec_on 10.0.0.1 'recover --data /var/lib/ferry')
start 10.0.0.1
expect_timer

# The one node that has the second order returns.
start 10.0.0.3
until ferry cluster status | grep -F '10.0.0.3 keeps 1 folder'; do sleep 0.2; done
(
	unset "${!FERRY_@}"
	mount --bind 10.0.0.3 /var/lib
	run_here 'set-aside/'
	wait
	umount /var/lib
)
run_here '--ignore'
ferry message find orders --key order-42 | grep -F 'order 42 is paid'

destroy 10.0.0.1 10.0.0.3
(exec_on 10.0.0.1 'restore ferry.backup --data')
start 10.0.0.1
expect_timer
run_here 'timer resume'
start 10.0.0.2
ferry cluster init --wait 30s --server 10.0.0.2:8081
# The users came back too.
FERRY_TLS_CERT='' FERRY_TLS_KEY='' ferry timer cancel orders --key order-41 --access-key shop --secret-file shop.secret

start 10.0.0.3
await_voters
ferry send returns 'order 43 came back'
run_here 'shard add'
start "$spare"
run_here 'shard rebalance'
run_here 'shard move'
ferry shard list --json | grep -F '"id":0,' | grep -F "$spare"
run_here "cluster remove $spare"
ferry receive returns --group refunds | grep -F 'order 43 came back'

for file in block-??; do
	[[ -e used-$file ]] || { echo "this block of $page was not run: $(<"$file")" >&2 && exit 1; }
done
echo "every command of $page ran"
