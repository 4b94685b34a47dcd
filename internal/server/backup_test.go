package server_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// backUp takes a backup as the command does, through a node's client port.
func backUp(t *testing.T, n *nodetest.Node) []byte {
	t.Helper()
	through, err := adminclient.New(adminclient.Config{Servers: []string{n.Address}, Timeout: nodetest.Timeout})
	check(t, err)
	defer through.Close()
	stream, err := through.Backup(t.Context())
	check(t, err)
	defer func() { _ = stream.Close() }()
	data, err := io.ReadAll(stream)
	check(t, err)
	return data
}

// openBackup has no network, and so no buffer, between the reader and the node's files.
func openBackup(t *testing.T, n *nodetest.Node, timeout time.Duration) (io.ReadCloser, error) {
	opened, err := n.Admin().(*broker.Broker).Backup(t.Context(), &apipb.BackupRequest{PatienceMs: timeout.Milliseconds()})
	if err == nil {
		t.Cleanup(func() { _ = opened.Close() })
	}
	return opened, err
}

// restore makes a new cluster of a backup, at a time.
func restore(t *testing.T, source io.Reader, now time.Time, holdTimers bool) (*nodetest.Cluster, backup.Restored) {
	t.Helper()
	opened, err := archive.NewReader(source)
	check(t, err)
	dir := filepath.Join(t.TempDir(), "restored")
	restored, err := backup.Restore(backup.RestoreConfig{Backup: opened, Dir: dir, HoldTimers: holdTimers, Now: now})
	check(t, err)
	return nodetest.Serve(t, dir, now), restored
}

func smallFiles(_ string, tuning *cluster.Tuning) {
	tuning.SegmentBytes, tuning.CheckpointBytes, tuning.TrailingBytes = 64<<10, 128<<10, 128<<10
}

func padded(prefix string, count int) []*apipb.Message {
	messages := nodetest.Messages(prefix, count)
	for _, message := range messages {
		message.Body = append(message.Body, make([]byte, 1000)...)
	}
	return messages
}

// load sends messages and timers, acks and cancels some, and notes what was acknowledged.
type load struct {
	mu sync.Mutex
	// outcomes has "sent", "acked", "timer" or "cancelled" by message id.
	outcomes map[string]string
	rounds   atomic.Int64
}

func (l *load) note(outcome string, ids ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		if l.outcomes[id] != "acked" {
			l.outcomes[id] = outcome
		}
	}
}

func (l *load) round(ctx context.Context, api apipb.AdminServer, prefix string) error {
	messages := nodetest.Messages(prefix, 4)
	messages[2].DelayMs, messages[3].DelayMs = new(day.Milliseconds()), new(day.Milliseconds())
	sent, err := api.Send(ctx, &apipb.SendRequest{Topic: "t", Messages: messages[:2]})
	if err == nil {
		l.note("sent", messages[0].Id, messages[1].Id)
		sent, err = api.Send(ctx, &apipb.SendRequest{Topic: "timers", Messages: messages[2:]})
	}
	if err != nil {
		return err
	}
	l.note("timer", messages[2].Id)
	if _, err := api.CancelTimers(ctx, &apipb.CancelRequest{Topic: "timers", Handles: []string{sent.Receipts[1].Handle}}); err != nil {
		return err
	}
	l.note("cancelled", messages[3].Id)
	received, err := api.Receive(ctx, &apipb.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds()})
	for _, delivery := range received.GetDeliveries() {
		if _, err = api.Ack(ctx, &apipb.AckRequest{Topic: "t", Group: "g", Handles: []string{delivery.Handle}}); err == nil {
			l.note("acked", delivery.Message.Id)
		}
	}
	if err == nil {
		// Retention takes these at once, so files are rewritten all the while.
		_, err = api.Send(ctx, &apipb.SendRequest{Topic: "churn", Messages: padded(prefix, 16)})
	}
	l.rounds.Add(1)
	return err
}

func (l *load) acknowledged() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.outcomes)
}

func idsIn(n *nodetest.Node, topic, group string) map[string]bool {
	ids := map[string]bool{}
	for {
		got := n.Receive(&apipb.ReceiveRequest{Topic: topic, Group: group, MaxMessages: limits.Batch, InvisibleMs: time.Hour.Milliseconds()})
		if len(got) == 0 {
			return ids
		}
		for _, delivery := range got {
			ids[string(delivery.Message.Body)] = true
		}
	}
}

func TestLongABackupUnderLoadRestoresWithNothingMissing(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3, smallFiles)
	_, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "churn", Config: &apipb.TopicConfig{RetentionMs: new(int64(1)), KeepUnacked: new(false)}})
	check(t, err)
	l, backups, promised := &load{outcomes: map[string]string{}}, [][]byte{}, []map[string]string{}
	ctx, stop := context.WithCancel(c.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, n := range c.Nodes {
		writers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if err := l.round(ctx, n.Admin(), fmt.Sprintf("%s-%d-", n.Name, i)); err != nil && ctx.Err() == nil {
					t.Errorf("the load failed: %v", err)
					return
				}
			}
		})
	}
	for _, n := range []*nodetest.Node{c.Follower(), c.Leader()} {
		goal := l.rounds.Load() + 30
		c.Eventually(func() error {
			if l.rounds.Load() < goal || n.Metric("ferry_compactions_total") == 0 {
				return fmt.Errorf("the load has made %d rounds, and %s has not compacted", l.rounds.Load(), n.Name)
			}
			return nil
		})
		promised = append(promised, l.acknowledged())
		backups = append(backups, backUp(t, n))
	}
	stop()
	writers.Wait()
	final := l.acknowledged()

	for i, data := range backups {
		restored, _ := restore(t, bytes.NewReader(data), c.Now(), false)
		restored.Join()
		restored.Elect(restored.Join())
		restored.Verify()
		restored.Advance(day + time.Hour)
		restored.AwaitMetric("ferry_timers_pending", 0)
		n := restored.Leader()
		stored, unacked, fired := idsIn(n, "t", "audit"), idsIn(n, "t", "g"), idsIn(n, "timers", "audit")
		for id, outcome := range promised[i] {
			if kept := map[string]bool{"sent": stored[id], "acked": stored[id] && !unacked[id], "timer": fired[id], "cancelled": !fired[id]}; !kept[outcome] {
				t.Fatalf("backup %d: %s was acknowledged as %s, and is not", i, id, outcome)
			}
		}
		// Each writer may have had one ack under way as it stopped.
		unexplained := 0
		for id := range stored {
			if !unacked[id] && final[id] != "acked" {
				unexplained++
			}
		}
		if unexplained > len(c.Nodes) || len(unacked) == 0 {
			t.Fatalf("backup %d: the group gets %d messages, and never gets %d that it did not ack", i, len(unacked), unexplained)
		}
	}
}

func TestLongEveryKindOfStateComesBackYearsLater(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	made := makeSpecimen(t, c, "a")
	// The follower has not yet heard that the last entry is committed.
	restored, summary := restore(t, bytes.NewReader(backUp(t, c.Follower())), c.Now().Add(1000*day), true)
	if summary.TimersPending != 5 || summary.TimersOverdue != 4 || summary.TimersPaused != 1 || fmt.Sprint(summary.TimerTopics) != "[a-ticks a-timers]" || summary.PausedTopics != 1 {
		t.Errorf("the summary is %+v", summary)
	}
	first := restored.Leader()
	if snapshots, crashes := first.Metric("ferry_corrections_total", "snapshot"), first.Metric("ferry_corrections_total", "crash"); snapshots != 1 || crashes != 0 {
		t.Errorf("the first start counts %v corrections for a snapshot, and %v for a crash", snapshots, crashes)
	}
	first.Crash()
	first.Start()
	restored.Elect(restored.Join())
	if members := first.Running.Cluster().FSM().Members(); len(members) != 2 {
		t.Errorf("the members are %v", members)
	}
	checkSpecimens(t, restored, made)
}

// expectLostHandlesToNameNothing takes two nodes whose histories have parted, after group
// g read topic t.
func expectLostHandlesToNameNothing(t *testing.T, c *nodetest.Cluster, old, fresh *nodetest.Node) {
	// Both histories go on alike, so they would use the same numbers.
	goOn := func(n *nodetest.Node) (timer, transaction string, receipts []*apipb.Delivery) {
		timer = n.Send("t", &apipb.Message{Id: "timer", Body: []byte("b"), DelayMs: new(day.Milliseconds())})[0].Handle
		transaction = n.Send("t", &apipb.Message{Id: "half", Body: []byte("b"), Transactional: true})[0].TransactionId
		for _, topic := range []string{"t", "later"} {
			n.Send(topic, nodetest.Messages("after", 1)...)
			receipts = append(receipts, n.Take(topic, "g", 1, time.Hour)...)
		}
		return timer, transaction, receipts
	}
	timer, transaction, receipts := goOn(old)
	goOn(fresh)
	cancelled, err := fresh.Admin().CancelTimers(c.Context(), &apipb.CancelRequest{Topic: "t", Handles: []string{timer}})
	if err != nil || cancelled.Results[0].Fault.GetCode() != apipb.Code_NOT_PENDING {
		t.Errorf("a lost timer's handle gave %v, %v", cancelled, err)
	}
	if _, err := fresh.Admin().EndTransaction(c.Context(), &apipb.EndTransactionRequest{TransactionId: transaction}); fault.CodeOf(err) != apipb.Code_INVALID_TRANSACTION {
		t.Errorf("a lost transaction's id gave %v", err)
	}
	for _, receipt := range receipts {
		acked, err := fresh.Admin().Ack(c.Context(), &apipb.AckRequest{Topic: receipt.Topic, Group: "g", Handles: []string{receipt.Handle}})
		if err != nil || acked.Results[0].Code != apipb.Code_INVALID_HANDLE {
			t.Errorf("a lost receipt for %s gave %v, %v", receipt.Topic, acked, err)
		}
	}
}

func TestLongARecoveredClusterHonoursNoLostHandle(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().Send("t", nodetest.Messages("before", 1)...)
	kept := c.Leader().Send("t", &apipb.Message{Id: "kept", Body: []byte("b"), DelayMs: new(day.Milliseconds())})[0].Handle
	c.Leader().Ack("g", c.Leader().Take("t", "g", 1, time.Hour)...)
	c.Verify()
	survivor := c.Follower()
	survivor.Crash()
	others := c.Reachable()
	for _, n := range others {
		n.Crash()
	}
	_, err := recoverFolder(c, survivor.Dir, false)
	check(t, err)
	for _, n := range others {
		n.Start()
	}
	old := c.Leader()
	// On other ports, the old majority never meets it.
	survivor.Configure = func(config *server.Config) { config.PeerListen = "127.0.0.1:0" }
	survivor.Start()
	expectLostHandlesToNameNothing(t, c, old, survivor)
	cancelled, err := survivor.Admin().CancelTimers(c.Context(), &apipb.CancelRequest{Topic: "t", Handles: []string{kept}})
	if err != nil || cancelled.Results[0].Count != 1 {
		t.Errorf("a kept timer's handle gave %v, %v", cancelled, err)
	}
}

func TestTheOldClusterCannotReachIntoTheNew(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	old := c.Leader()
	old.Send("t", nodetest.Messages("before", 1)...)
	old.Ack("g", old.Take("t", "g", 1, time.Hour)...)
	restored, _ := restore(t, bytes.NewReader(backUp(t, old)), c.Now(), false)
	fresh := restored.Leader()
	expectLostHandlesToNameNothing(t, c, old, fresh)

	outsider := old.Running.Cluster().Identity().Member
	outsider.Name = "old"
	if _, err := fresh.Admin().JoinCluster(c.Context(), outsider); err == nil || !strings.Contains(err.Error(), "belongs to cluster") {
		t.Errorf("joining a node of the old cluster gave %v", err)
	}
}

func TestABackupKeepsItsFilesOnlyUntilItEnds(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1, smallFiles)
	n, sent := c.Leader(), padded("m", 300)
	createTopic(t, c, "t", &apipb.TopicConfig{KeepUnacked: new(false)})
	n.Send("t", sent...)
	var opened []io.ReadCloser
	for range 2 {
		backup, err := openBackup(t, n, nodetest.Timeout)
		check(t, err)
		opened = append(opened, backup)
	}
	if _, err := openBackup(t, n, nodetest.Timeout); fault.CodeOf(err) != apipb.Code_LIMIT_REACHED {
		t.Fatalf("a third backup gave %v", err)
	}
	taken := c.Now()
	segments, _ := filepath.Glob(filepath.Join(n.Dir, segmentFiles))

	// The state moves on, until no checkpoint of the node's own has the first segment.
	c.Advance(10 * day)
	c.Eventually(func() error {
		if first := n.Running.Cluster().FSM().Segments()[0].Name; strings.HasSuffix(first, ".seg") {
			return fmt.Errorf("%s is not compacted", first)
		}
		return nil
	})
	n.Send("t", padded("later", 1)...)
	check(t, n.Running.Cluster().Checkpoint(c.Context()))

	check(t, opened[0].Close())
	check(t, opened[0].Close())
	third, err := openBackup(t, n, nodetest.Timeout)
	check(t, err)
	check(t, third.Close())
	restored, _ := restore(t, opened[1], taken, false)
	if got := restored.Leader().Take("t", "g", len(sent), time.Hour); !bytes.Equal(got[0].Message.Body, sent[0].Body) || restored.Leader().Topic("t").NextOffset != uint64(len(sent)) {
		t.Fatalf("the restored topic is %v", restored.Leader().Topic("t"))
	}
	check(t, opened[1].Close())
	if _, err := os.Stat(segments[0]); err == nil {
		t.Fatalf("%s is still there", segments[0])
	}
}

func TestABackupNeverHoldsDamage(t *testing.T) {
	c, _ := filled(t, 3)
	n := c.Follower()
	for i, truncate := range []bool{false, true} {
		backup, err := openBackup(t, n, nodetest.Timeout)
		check(t, err)
		spoil(t, n, indexFiles, truncate)
		got, err := io.ReadAll(backup)
		if fault.CodeOf(err) != apipb.Code_DAMAGED || !strings.Contains(err.Error(), ".idx is damaged") {
			t.Fatalf("got %v", err)
		}
		if err := checkBackup(got); err == nil {
			t.Fatal("what was streamed passes for a backup")
		}
		awaitRepair(c, n, "fetch", float64(i+1))
	}
	check(t, checkBackup(backUp(t, n)))
}

func TestANodeThatIsBehindGivesNoBackup(t *testing.T) {
	c, _ := filled(t, 3, smallFiles)
	n := c.Follower()
	overtaken, err := openBackup(t, n, nodetest.Timeout)
	check(t, err)
	n.Isolate()
	for i := range 10 {
		c.Leader().Send("t", padded(fmt.Sprintf("%d-", i), 100)...)
	}
	if _, err := openBackup(t, n, 300*time.Millisecond); !fault.Transient(err) {
		t.Fatalf("a node that is cut off gave %v", err)
	}
	for _, other := range c.Reachable() {
		check(t, other.Running.Cluster().Checkpoint(c.Context()))
	}
	n.Heal()
	c.Verify()
	if installs := n.Metric("ferry_corrections_total", "snapshot"); installs == 0 {
		t.Fatal("the node caught up without a snapshot")
	}
	if _, err := io.ReadAll(overtaken); fault.CodeOf(err) != apipb.Code_UNAVAILABLE || n.Metric("ferry_damage_found_total") != 0 {
		t.Fatalf("a backup whose files a snapshot replaced gave %v", err)
	}
}
