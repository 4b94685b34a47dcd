//go:build upgrade && linux

package upgrade_test

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// adminScript is the commands that an operator runs during the load, with the old CLI. @ stands for a name that
// is new in each round. A line that starts with ! must be refused.
//
// A line with ? does something that a later feature level changes, so it may succeed or fail. The replicas must
// still agree on it, and below that level the new binary must behave as the old one does. A line with + is the
// same, but uses the new CLI and a new node.
const adminScript = `
topic create @ --retention 1h --max-bytes 1MiB
topic update @ --keep-unacked
group create @ --max-attempts 1 --backoff 1s
group update @ --max-attempts 2
! topic create @
send @ a --id @-a --tag paid --key k
send @ b --id @-b --tag refunded
send @ c --id @-c --message-group g
send @ d --id @-d --priority 3
send @ e --id @-e --lite-topic x
receive @ --group @ --count 2 --no-ack --invisible 1h
message skip @-a --group @ --topic @
dlq redrive @
message skip @-c --group @ --topic @
dlq purge @ --yes
message skip @-b --group @ --topic @
group reset @ --topic @ --to earliest
lite delete @ x

timer pause @
send @ f --delay 1ms --key k
timer resume @
! timer cancel @ --key unused
send @ g --id @-g --transaction
txn rollback @-g
! txn commit @-g

user add @
user grant @ admin @*
user rotate @ --grace 1h
? user grant @ consume @
cluster set cancel-memory=2h

topic create @-brief --retention 1s
send @-brief a
send @-brief b
receive @-brief --group @-brief --no-ack
topic create @-gone
group create @-gone --start latest
send @-gone a --delay 1h
topic delete @-gone --yes
group delete @-gone --yes

? send @ other --id @-a
? receive @ --group @-filters --tag paid --wait 1ms
? receive @ --group @-filters --tag refunded --wait 1ms
? receive @ --group @-keys --sql KEYS='k' --wait 1ms
? receive @ --group @-lite --lite-topic x --wait 1ms
? receive @ --group @-lite --wait 1ms
? topic update %DLQ%@ --retention 1s --max-bytes 10KiB
? group update @ --max-attempts 1
? receive %DLQ%@ --group @ --no-ack --invisible 100ms --wait 1ms
? topic update @ --lite-idle 1s

+ user grant @ monitor
+ group create @-tied --topic @ --max-hold 1h
+ group update @ --topic @-brief --max-hold 1h
+ group forget @-filters --topic @ --yes
+ group create @-all --broadcast
+ receive @ --group @-all --client one --wait 0s
+ receive @ --group @-all --wait 0s
+ topic create @-new
+ timer resume --all
`

func (r *testCluster) runAdminScript(name string) {
	r.t.Helper()
	for line := range strings.Lines(strings.ReplaceAll(adminScript, "@", name)) {
		switch prefix, rest, _ := strings.Cut(line, " "); prefix {
		case "\n":
		case "?":
			_, _ = r.try(*oldBinary, rest)
		case "+":
			_, _ = r.try(*newBinary, rest+" --server "+r.newest().Address)
		case "!":
			if output, err := r.try(*oldBinary, rest); err == nil || strings.Contains(output, "--help") {
				r.t.Fatalf("the cluster did not refuse %s%s", rest, output)
			}
		default:
			r.run(*oldBinary, line)
		}
	}
}

// newest returns a node that runs the new binary, or else the first node.
func (r *testCluster) newest() *launch.Node {
	return r.nodes[max(0, slices.IndexFunc(r.nodes, func(n *launch.Node) bool { return n.Binary == *newBinary }))]
}
