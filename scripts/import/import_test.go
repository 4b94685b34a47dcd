//go:build rocketmq

package import_test

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const agreed = "the counts agree, and nothing is left behind"

func TestImport(t *testing.T) {
	brokers, cluster := startRocketMQ(t), startFerry(t, "n", 3)
	l := &ledger{groups: map[string]map[string]owed{"billing": {}, "audit": {}, "workers": {}}}
	all := fill(brokers, l)
	t.Logf("RocketMQ %s has %d messages, half consumed, and %d timers", *version, messages, timers)

	commit := all[0].sendHalf("transaction")
	out, err := launch.Output(cluster.importCommand(t, "--dry-run"))
	if t.Logf("the dry run:\n%s", out); err == nil || !bytes.Contains(out, []byte("topic orders, 1 message: broker \"broker-a\" has undecided")) {
		t.Fatalf("it does not fail for the open transaction: %v", err)
	}
	commit()
	if isFive() {
		all[0].sendRecalled("recalled-before")()
		popTasks(brokers[0], l)()
	}

	cutOver(t, cluster, all, func() {
		if !isFive() {
			return
		}
		// The followers store these, and must then withdraw them.
		recall, ack := all[1].sendRecalled("recalled-during"), popTasks(brokers[1], l)
		time.Sleep(15 * time.Second)
		recall()
		ack()
	})
	for group, topic := range map[string]string{"billing": "orders", "audit": "orders", "workers": "tasks"} {
		t.Run(group, func(t *testing.T) { wantDeliveries(t, cluster, topic, group, l.groups[group]) })
	}
	wantRedrive(t, cluster, l.dead)

	// RocketMQ has now fired every timer too. It goes quiet once it has revived POP's last checkpoint.
	time.Sleep(20 * time.Second)
	for _, b := range brokers { // A broker closes an idle connection.
		must(t, b.connect())
	}
	before := []map[string]any{brokers[0].state(), brokers[1].state()}
	if out := runImport(t, cluster, "the repeat"); !strings.Contains(out, "copied 0 messages, 0 timers, 0 retries and 0 dead letters") {
		t.Error("the repeat has copied something")
	}
	for group, topic := range map[string]string{"billing": "orders", "audit": "orders", "workers": "tasks"} {
		wantDeliveries(t, cluster, topic, group, nil)
	}
	runImport(t, startFerry(t, "fresh", 1), "a whole import into an empty cluster")
	for i, b := range brokers {
		if after := b.state(); !reflect.DeepEqual(before[i], after) || strings.Contains(fmt.Sprint(after["offsetTable"]), "TOOLS_CONSUMER") {
			t.Errorf("the imports have changed %s from\n%v\nto\n%v", b.name, before[i], after)
		}
		t.Logf("%s: its topics, groups and offsets are as before, and its commit log still ends at %s", b.name, before[i]["commitLogMaxOffset"])
	}
}

func fill(brokers []*broker, l *ledger) (all []*orders) {
	for _, b := range brokers {
		b.createTopic("orders", queues)
		b.createTopic("tasks", 1)
		for group := range l.groups {
			b.createGroup(group)
		}
		for id := range queues {
			all = append(all, &orders{broker: b, ledger: l, id: id, consumed: make(map[string]int64)})
		}
	}
	share := messages / len(all)
	eachQueue(all, func(q *orders) {
		for range share / 100 {
			q.send(100)
		}
		q.consume("billing", share/2, 0)
		q.consume("audit", share*3/4, 0)
	})
	eachQueue(all, func(q *orders) {
		for number := range timers / len(all) {
			q.sendTimer(number)
		}
		for _, level := range []int{1, 10, 20, -1} {
			q.consume("billing", 5, level)
		}
	})
	return all
}

// cutOver kills one import, and lets two more follow while the applications run.
func cutOver(t *testing.T, cluster *ferry, all []*orders, whileFollowing func()) {
	var (
		stopped      atomic.Bool
		applications sync.WaitGroup
	)
	applications.Go(func() {
		eachQueue(all, func(q *orders) {
			for turn := 0; !stopped.Load(); turn++ {
				if q.send(1); turn%10 == 0 {
					q.sendTimer(timers + turn/10)
					q.consume("billing", 3, 0)
					q.consume("audit", 100, 0) // It soon reaches the timers that have fired.
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	})
	defer applications.Wait()
	defer stopped.Store(true)

	killed := cluster.startImport(t, "killed")
	await(t, func() error {
		if topic, err := cluster.DescribeTopic(t.Context(), &apipb.Name{Name: "orders"}); topic.GetNextOffset() < messages/10 && killed.Running() {
			return fmt.Errorf("the import has stored little: %w\n%s", err, killed.Log())
		}
		return nil
	})
	if !killed.Running() {
		t.Fatalf("the import ended before it could be killed:\n%s", killed.Log())
	}
	killed.Kill()

	followers := []*launch.Process{cluster.startImport(t, "follower", "--follow"), cluster.startImport(t, "follower-tls", "--follow", "--source-tls-skip-verify")}
	for _, follower := range followers {
		await(t, func() error {
			if !strings.Contains(follower.Log(), "Caught up") && follower.Running() {
				return fmt.Errorf("it has not caught up:\n%s", follower.Log())
			}
			return nil
		})
	}
	whileFollowing()
	time.Sleep(15 * time.Second)
	stopped.Store(true)
	applications.Wait()
	for _, follower := range followers {
		_ = follower.Signal(syscall.SIGINT) // The log shows if it had ended.
		if <-follower.Done(); !strings.Contains(follower.Log(), agreed) {
			t.Fatalf("a follower ended with:\n%s", follower.Log())
		}
		t.Logf("a follower:\n%s", follower.Log())
	}
}

func runImport(t *testing.T, cluster *ferry, what string) string {
	started, cmd := time.Now(), cluster.importCommand(t)
	out, err := launch.Output(cmd)
	t.Logf("%s took %s, and %d MiB:\n%s", what, time.Since(started).Round(100*time.Millisecond), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10, out)
	must(t, err)
	return string(out)
}

func receive(t *testing.T, cluster *ferry, topic, group string) []*apipb.Delivery {
	got, err := cluster.Receive(t.Context(), &apipb.ReceiveRequest{Topic: topic, Group: group, MaxMessages: 1000, InvisibleMs: 3_600_000, WaitMs: 1000})
	must(t, err)
	if len(got.Deliveries) > 0 {
		ack := &apipb.AckRequest{Topic: topic, Group: group}
		for _, delivery := range got.Deliveries {
			ack.Handles = append(ack.Handles, delivery.Handle)
		}
		_, err = cluster.Ack(t.Context(), ack)
		must(t, err)
	}
	return got.Deliveries
}

// wantDeliveries consumes until all that is owed is past due, and nothing more comes.
func wantDeliveries(t *testing.T, cluster *ferry, topic, group string, want map[string]owed) {
	var lastDue time.Time
	for _, delivery := range want {
		if delivery.notBefore.After(lastDue) {
			lastDue = delivery.notBefore
		}
	}
	total, delayed, lastInQueue := len(want), 0, make(map[string]string)
	for got := receive(t, cluster, topic, group); len(got) > 0 || time.Since(lastDue) < 5*time.Second; got = receive(t, cluster, topic, group) {
		for _, delivery := range got {
			message := delivery.Message
			wanted, isOwed := want[message.Id]
			delete(want, message.Id)
			// A retry is in its topic while it waits.
			arrived := time.UnixMilli(delivery.VisibleMs)
			if wanted.attempt > 1 {
				arrived = time.Now()
			}
			switch queue := message.Id[:strings.LastIndex(message.Id, "/")+1]; {
			case !isOwed:
				t.Errorf("%s came twice, or after it was consumed or recalled", message.Id)
			case delivery.Attempt != wanted.attempt:
				t.Errorf("%s came as attempt %d, want %d", message.Id, delivery.Attempt, wanted.attempt)
			case arrived.Before(wanted.notBefore):
				t.Errorf("%s came %s early", message.Id, wanted.notBefore.Sub(arrived))
			case !bytes.Equal(message.Body, body(message.Id)) || message.Tag != "paid" || !slices.Equal(message.Keys, strings.Fields("key-"+message.Id)) || message.Properties["region"] != "eu":
				t.Errorf("%s came as %v", message.Id, message)
			case !wanted.notBefore.IsZero():
				delayed++
			case queue != "" && message.Id < lastInQueue[queue]:
				t.Errorf("%s came after %s", message.Id, lastInQueue[queue])
			default:
				lastInQueue[queue] = message.Id
			}
		}
	}
	for id := range want {
		t.Fatalf("%d never came, such as %s", len(want), id)
	}
	if total > 0 && !t.Failed() {
		t.Logf("each of %d came once and in order, and none of the %d timers and retries among them was early", total, delayed)
	}
}

func wantRedrive(t *testing.T, cluster *ferry, dead []string) {
	_, err := cluster.cli.Run(t.Context(), "dlq", "redrive", "billing")
	must(t, err)
	redriven := make(map[string]owed)
	for _, id := range dead {
		redriven[id] = owed{attempt: 1}
	}
	t.Run("redrive", func(t *testing.T) { wantDeliveries(t, cluster, "orders", "billing", redriven) })
}
