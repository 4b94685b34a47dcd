//go:build upgrade && linux

package upgrade_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

// load keeps every stream going. None of its calls may fail.
type load struct {
	*testCluster
	streams            []*stream
	senders, consumers workerGroup
}

// workerGroup is goroutines that stop together, between calls.
type workerGroup struct {
	running  sync.WaitGroup
	stopping chan struct{}
	stop     func()
}

func (r *testCluster) initWorkers(c *workerGroup) {
	c.stopping = make(chan struct{})
	c.stop = sync.OnceFunc(func() {
		close(c.stopping)
		c.running.Wait()
	})
	r.t.Cleanup(c.stop)
}

// repeat calls step in a goroutine of the group, with a count from 1.
func (r *testCluster) repeat(c *workerGroup, name string, as *adminclient.Client, step func(context.Context, *adminclient.Client, int) error) {
	c.running.Go(func() {
		for n := 1; ; n++ {
			if err := step(r.ctx, as, n); err != nil {
				if r.ctx.Err() == nil {
					r.t.Errorf("%s: %v", name, err)
				}
				return
			}
			select {
			case <-c.stopping:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
}

// as connects with the secret that `user add --secret-out` wrote to a file.
func (r *testCluster) as(user, secretFile string) *adminclient.Client {
	secret, err := os.ReadFile(secretFile)
	must(r.t, err)
	return r.connect(certs.Files{CA: r.certs.CA}, user, strings.TrimSpace(string(secret)))
}

// startLoad runs the load as a user whose grants the old binary stored.
func (r *testCluster) startLoad() *load {
	for _, line := range []string{
		"user add shop --secret-out shop.secret", "user grant shop send *", "user grant shop consume *",
		"group create gateway --lite-parent chats --exclusive", "group create retrying --max-attempts 2",
	} {
		r.run(*oldBinary, line)
	}
	l := &load{testCluster: r, streams: newStreams()}
	r.initWorkers(&l.senders)
	r.initWorkers(&l.consumers)
	must(r.t, subscribe(r.ctx, r.Client, "chats", "gateway", "consumer", rooms...))
	for _, s := range l.streams {
		r.repeat(&l.senders, "the sender of "+s.topic, r.as("shop", l.secretFile()), s.send)
		for _, reader := range s.readers {
			r.repeat(&l.consumers, "group "+reader.poll.Group, r.as("shop", l.secretFile()), reader.receive)
		}
	}
	r.repeat(&l.consumers, "the redrive", r.Client, func(ctx context.Context, c *adminclient.Client, _ int) error {
		time.Sleep(200 * time.Millisecond) // Some dead letters wait through each step.
		_, err := c.RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: "retrying"})
		return err
	})
	return l
}

func (l *load) secretFile() string { return filepath.Join(l.dir, "shop.secret") }

// snapshotExpected returns the messages that each stream must deliver so far.
func (l *load) snapshotExpected() map[*stream][]*apipb.Message {
	snapshotExpected := map[*stream][]*apipb.Message{}
	for _, s := range l.streams {
		snapshotExpected[s] = s.snapshotExpected()
	}
	return snapshotExpected
}

// awaitSends waits until each stream has sent some more of every kind.
func (l *load) awaitSends() {
	l.t.Helper()
	for s, before := range l.snapshotExpected() {
		l.eventually(func() error {
			if more := len(s.snapshotExpected()) - len(before); more < 15 {
				return fmt.Errorf("only %d more messages were sent to %s", more, s.topic)
			}
			return nil
		})
	}
}

// awaitAcks waits until each group has acked every message that is expected so far.
func (l *load) awaitAcks() {
	l.t.Helper()
	for s, expected := range l.snapshotExpected() {
		for _, reader := range s.readers {
			l.eventually(func() error {
				if err := reader.checkAcked(expected); err != nil {
					return fmt.Errorf("group %s: %w", reader.poll.Group, err)
				}
				return nil
			})
		}
	}
}

// audit has a new group read each stream from its start, which must deliver every expected message.
func (r *testCluster) audit(as *adminclient.Client, snapshotExpected map[*stream][]*apipb.Message) {
	r.t.Helper()
	for s, expected := range snapshotExpected {
		auditor := &reader{poll: &apipb.ReceiveRequest{Group: "audit-" + s.topic}}
		auditor.attach(s)
		auditor.poll.MaxMessages = 1000
		if s.topic == "chats" {
			must(r.t, subscribe(r.ctx, as, s.topic, auditor.poll.Group, auditor.poll.ClientId, rooms...))
		}
		for deadline := time.Now().Add(launchtest.Timeout); auditor.checkAcked(expected) != nil; {
			must(r.t, auditor.receive(r.ctx, as, 0))
			if time.Now().After(deadline) {
				r.t.Fatalf("a new group reads %s: %v", s.topic, auditor.checkAcked(expected))
			}
		}
	}
}
