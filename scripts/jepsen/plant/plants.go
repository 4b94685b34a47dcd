package main

import (
	"strconv"
	"time"
)

// plant is a known bug, and the run that exposes it.
type plant struct {
	name, story string
	edits       []edit

	workload, faults string
	duration         time.Duration
	// shards is 0 for a cluster of one.
	shards int
	// expect names the checks that show this bug. One of them must fire: a crash, or
	// replicas that merely differ, is not enough.
	expect []string
}

func (p plant) args() []string {
	return []string{"--workload", p.workload, "--faults", p.faults, "--duration", p.duration.String(), "--shards", strconv.Itoa(max(1, p.shards))}
}

// plants are run in this order, the slowest first.
var plants = []plant{
	{
		name:  "routed-around-outage",
		story: "A send whose shard has no leader goes to the topic's next shard. Its retry is stored again, and its message group is split.",
		edits: []edit{
			{"internal/broker/send.go", "return b.strays.around(ctx, shards, place, request,", `if !shards[place].route.Load().known {
	place = (place + 1) % len(shards)
}
return b.strays.around(ctx, shards, place, request,`},
		},
		// The seed spreads only some of the topics.
		workload: "queue,fifo,runs,ids,lite", faults: "shard-outage,kill-leader", duration: 20 * time.Second, shards: 3,
		expect: []string{"stored-twice", "wrong-shard"},
	},
	{
		name:  "old-replica-goes-first",
		story: "A move removes the old replica before the new one has been copied, which leaves the shard one failure from stopping.",
		edits: []edit{
			{"internal/placement/steps.go", "var learner *forwardpb.ReplicaReport", `if len(leaving) > 0 {
	return nextRemoval(id, leader, leaving, survey)
}
var learner *forwardpb.ReplicaReport`},
		},
		workload: "queue", faults: "move-replica", duration: 10 * time.Second, shards: 2,
		expect: []string{"move-safe"},
	},
	{
		name:  "tombstones-leak",
		story: "Tombstones are cleaned up only for clients that still subscribe to something. One that lost all and vanished leaves its own for good.",
		edits: []edit{
			{"lite/tombstones.go", "return visit(Client{Group: group, ID: id}, name)", `client := Client{Group: group, ID: id}
return !r.kv.Has(client.key(kv.TableLiteClients)) || visit(client, name)`},
		},
		workload: "lite", faults: "none", duration: 8 * time.Second,
		expect: []string{"tombstones"},
	},
	{
		name:  "stale-timer-index",
		story: "A replica's log is replaced, and its timer index keeps the old entries. They fire again once it leads.",
		edits: []edit{
			{"fsm/correct.go", "s.Generation++", "s.Generation++\noutliving := s.Timers.All()"},
			{"fsm/correct.go", "err = s.Dedup.Load(", "s.Timers.Keep(outliving)\nerr = s.Dedup.Load("},
			{"timer/correct.go", "found.Purged += len(w.purge(l, endOfTime,", "found.Purged += len(w.purge(l, dueKey{},"},
			{"timer/correct.go", "", `
func (s *Store) All() (all []Timer) {
	for _, l := range s.lanes {
		s.scan(l.topic, dueKey{}, endOfTime, func(t Timer) bool { all = append(all, t); return true })
	}
	return all
}

func (s *Store) Keep(old []Timer) {
	for _, t := range old {
		if _, pending, _ := s.Due(t.Topic, t.Position); !pending {
			s.Add(t)
		}
	}
}`},
		},
		workload: "timers", faults: "snapshot,transfer", duration: 40 * time.Second,
		expect: []string{"stored-twice", "cancel-final"},
	},
	{
		name:  "index-and-term-trusted",
		story: "A node goes by index and term, as Raft does. One that returns with a send which the cluster has lost keeps no copy, and tells nobody.",
		edits: []edit{
			{"cluster/replica/divergence.go", "if term < g.store.Votes.Term() {", "if true {"},
			{"cluster/replica/apply.go", "from <= applied {", "from <= applied && false {"},
		},
		workload: "queue", faults: "revert-unseen", duration: 10 * time.Second,
		expect: []string{"divergence-found"},
	},
	{
		name:  "reverted-node-votes",
		story: "A node whose folder was put back from a copy votes at once, and elects a leader that lacks acknowledged sends.",
		edits: []edit{
			{"cluster/replica/rollback.go", "for _, reached := range positions {", "for _, reached := range positions[:0] {"},
		},
		workload: "queue", faults: "revert-deciding", duration: 5 * time.Second,
		expect: []string{"no-vote-before-repair", "lost"},
	},
	{
		name:  "pipelined-send-overtakes",
		story: "A pipelined send is stored although the one before it was lost in a failover, and that one's retry lands behind it.",
		edits: []edit{
			{"fsm/send.go", "if after := command.After; after != 0 &&", "if after := command.After; false &&"},
			{"internal/broker/leader/send.go", "l.sendOrder.await(ctx, produce.After)", ""},
		},
		workload: "go-client", faults: "kill-leader,transfer", duration: 20 * time.Second,
		expect: []string{"send-order"},
	},
	{
		name:  "commit-acks-all-pulled",
		story: "A classic consumer's commit acks all that its queue has handed out, so a crash loses the messages that it was still working on.",
		edits: []edit{
			{"fsm/queue/pulled.go", "if !found || queueOffset >= before {", "if _ = queueOffset; !found {"},
		},
		workload: "remoting", faults: "none", duration: 20 * time.Second,
		expect: []string{"unfinished"},
	},
	{
		name:  "orderly-pull-skips",
		story: "An orderly pull passes over a message that a gRPC consumer of its group has, as a concurrent pull does.",
		edits: []edit{
			{"fsm/queue/pull.go", "return !orderly", "return true"},
			{"fsm/queue/pull.go", "} else if pull.Orderly {", "} else if false {"},
		},
		workload: "remoting", faults: "none", duration: 20 * time.Second,
		expect: []string{"delivery-order"},
	},
	{
		name:  "lock-taken-over",
		story: "A queue's lock goes to whoever asks for it last, though its holder trusts it for 30 s.",
		edits: []edit{
			{"fsm/state/roster.go", "case lock != nil || command.Unlock", "case command.Unlock"},
		},
		workload: "remoting", faults: "none", duration: 20 * time.Second,
		expect: []string{"lock-shared"},
	},
	{
		name:  "batch-retried-whole",
		story: "One append fails, and the node stores its whole batch again instead of ending. The neighbours fire twice.",
		edits: []edit{
			{"fsm/send.go", "result.Stored[i])\n\t\t}\n\t\tif err != nil {\n\t\t\treturn err", "result.Stored[i])\n}\nif err != nil {\nappendFailed = true\nbreak"},
			{"fsm/apply.go", "results[i], err = f.handlers.apply(entry, command)", `results[i], err = f.handlers.apply(entry, command)
for appendFailed {
	appendFailed, retrying = false, true
	for j, again := range commands[:i+1] {
		if again.GetProduce() != nil {
			results[j], err = f.handlers.apply(entry, again)
		}
	}
	retrying = false
}`},
			{"fsm/apply.go", "", "var appendFailed, retrying bool"},
			// Dedup would absorb the retry, so the retry runs below it.
			{"fsm/send.go", "else if first != nil {", "else if first != nil && !retrying {"},
		},
		workload: "timers", faults: "disk-failed-write", duration: 20 * time.Second,
		expect: []string{"stored-twice", "cancel-final"},
	},
	{
		name:  "acked-yet-dead",
		story: "A last attempt is noted for a whole delivered batch. When one message runs out, its acked neighbours are dead-lettered too.",
		edits: []edit{
			{"fsm/queue/poll.go", "c.state.LastToken++", `c.state.LastToken++
if lease.Attempt >= poll.MaxAttempts {
	batch := lastBatch{c, poll.Until}
	lastBatches[batch] = append(lastBatches[batch], offset)
}`},
			{"fsm/queue/deadletter.go", "lease := c.leases.listed(d.offset)", `lease := c.leases.listed(d.offset)
for _, mate := range lastBatches[lastBatch{c, d.until}] {
	if entry, err := c.index.Get(mate); err == nil && c.finished.has(mate) && c.ending(mate) == refusal.Acked {
		move(Letter{Offset: mate, Entry: entry, Attempts: maxAttempts})
	}
}
delete(lastBatches, lastBatch{c, d.until})`},
			{"fsm/queue/deadletter.go", "package queue\n", "package queue\nimport \"github.com/ferrymq/ferry/internal/refusal\"\n"},
			{"fsm/queue/deadletter.go", "", `
type lastBatch struct {
	cursor *Cursor
	until  int64
}

var lastBatches = map[lastBatch][]uint64{}`},
		},
		workload: "queue", faults: "none", duration: 8 * time.Second,
		expect: []string{"acked-and-dead"},
	},
	{
		name:  "ack-before-fsync",
		story: "Raft's log is written and never synced, so a power cut on every node takes acknowledged sends.",
		edits: []edit{
			{"commitlog/journal_tail.go", "return disk.SyncData(t.file.File)", "return nil"},
			// Direct writes would land between the lost ones, and nodes refuse a log with holes.
			{"commitlog/journal_tail.go", "disk.OpenDirect(file.Name())", "nil"},
			// The side file would tell a node that its log came back short.
			{"cluster/raftstore/log.go", "return l.lastIndex.raise(next - 1)", "return nil"},
		},
		workload: "timers", faults: "power-all", duration: 8 * time.Second,
		expect: []string{"lost"},
	},
	{
		name:  "crash-blames-all",
		story: "A push consumer's crash spends an attempt of every message that it held, so poison takes its neighbours to the dead letters.",
		edits: []edit{
			{"fsm/queue/holders.go", "held == 1 && (", "held > 0 && ("},
		},
		workload: "crash", faults: "none", duration: 8 * time.Second,
		expect: []string{"crash-blamed"},
	},
	{
		name:  "suspects-stay-together",
		story: "Messages that were held in two crashes still go out together, so the poison among them takes longer to find.",
		edits: []edit{
			// With no limit at all the run would end only when the drain's time does.
			{"fsm/queue/suspects.go", "aloneStrikes = 2", "aloneStrikes = 4"},
		},
		workload: "crash", faults: "none", duration: 8 * time.Second,
		expect: []string{"suspect-alone"},
	},
	{
		name:  "retention-takes-unfinished",
		story: "Retention looks only at a message's age, and takes what a group that was away has not read.",
		edits: []edit{
			{"fsm/state/expiry.go", "KeepsUnfinished: config.GetKeepUnacked(),", ""},
		},
		workload: "retention", faults: "none", duration: 8 * time.Second,
		expect: []string{"lost"},
	},
	{
		name:  "dedup-by-id",
		story: "An id that a client made up is taken to name one message, so the next message with it gets an OK and is dropped.",
		edits: []edit{
			{"fsm/dedup/fingerprint.go", "mix(sum, xxhash.Sum64String(clientID)) | mayCollide", "mayCollide"},
		},
		workload: "ids", faults: "none", duration: 8 * time.Second,
		expect: []string{"lost"},
	},
	{
		name:  "dedup-ignores-client",
		story: "Two clients make up the same id for the same content, and the second message passes for a repeat.",
		edits: []edit{
			{"fsm/dedup/fingerprint.go", "mix(sum, xxhash.Sum64String(clientID)) | mayCollide", "sum | mayCollide"},
		},
		workload: "ids", faults: "none", duration: 8 * time.Second,
		expect: []string{"lost"},
	},
	{
		name:  "tick-fired-again",
		story: "A new leader cannot tell whether a schedule's last tick was sent, and sends it again.",
		edits: []edit{
			{"internal/broker/leader/ticks.go", "tick, err := recurrence.Tick(schedule, now)", `tick, err := recurrence.Tick(schedule, now)
if _, seen := seenSchedules.LoadOrStore([2]any{l.number, schedule.Name}, true); !seen && err == nil && schedule.LastMs != nil {
	tick.DueMs, tick.NextMs, tick.Missed = *schedule.LastMs, schedule.NextMs, 0
}`},
			{"internal/broker/leader/ticks.go", "import (", "import (\n\"sync\""},
			{"internal/broker/leader/ticks.go", "", "var seenSchedules sync.Map"},
		},
		workload: "schedules", faults: "kill-leader", duration: 8 * time.Second,
		expect: []string{"tick-once"},
	},
	{
		name:  "missed-ticks-forgotten",
		story: "The ticks of a pause fire as one message, and the others are counted nowhere.",
		edits: []edit{
			{"fsm/schedules.go", "h.countMissed(schedule, tick.Missed)", ""},
		},
		workload: "schedules", faults: "none", duration: 3 * time.Second,
		expect: []string{"tick-count"},
	},
	{
		name:  "retry-replaces-again",
		story: "The retry of a send that replaces is not stored again, but cancels its key's timers again, newer ones too.",
		edits: []edit{
			{"fsm/send.go", "if first.Unfinished {", "if true {"},
			{"fsm/send.go", "h.replace(topic, message, first.Position)", "h.replace(topic, message, s.Log().End())"},
		},
		workload: "replace", faults: "none", duration: 8 * time.Second,
		expect: []string{"lost"},
	},
	{
		name:  "replace-spares-the-wheel",
		story: "A replace leaves the timers that are due within a second, as if those in the wheel had fired already.",
		edits: []edit{
			{"timer/bykey.go", "\t\ts.cancel(t, cause, memory)\n", "if t.Due > memory.Clock+1000 {\ns.cancel(t, cause, memory)\n}\n"},
		},
		workload: "replace", faults: "none", duration: 8 * time.Second,
		expect: []string{"replace-final"},
	},
	{
		name:  "one-filter-decides",
		story: "A poll finishes every message that its own filter does not match, though another consumer of the group wants it.",
		edits: []edit{
			{"fsm/queue/filters.go", "others |= 1 << i", "_ = i"},
		},
		workload: "filters", faults: "none", duration: 8 * time.Second,
		expect: []string{"unfinished"},
	},
	{
		name:  "broadcast-shares-a-place",
		story: "Every poll of a broadcast group is served from the place of its first client, so one client's ack finishes a message for all.",
		edits: []edit{
			{"fsm/state/broadcast.go", "client, _ = clients.Get(clientID)", "_, client, _ = clients.Min()"},
		},
		workload: "broadcast", faults: "none", duration: 8 * time.Second,
		expect: []string{"unfinished"},
	},
	{
		name:  "run-overtaken",
		story: "The ack of a run's first message passes the turn to the next one in line, while the rest of the run is still out.",
		edits: []edit{
			{"fsm/queue/runs.go", "c.lines.setCurrent(head.OrderHash, offset)", "c.admitNext(head.OrderHash, offset, 0)"},
		},
		workload: "runs", faults: "none", duration: 8 * time.Second,
		expect: []string{"delivery-order"},
	},
	{
		name:  "no-dedup",
		story: "A send that is repeated with the same message id is stored again.",
		edits: []edit{
			{"fsm/dedup/window.go", "w.table.Add(Key(sent.TopicId, sent.Id, Fingerprint(sent.Fingerprint)), position, sent.Clock)", ""},
		},
		workload: "queue", faults: "none", duration: 8 * time.Second,
		expect: []string{"stored-twice"},
	},
}
