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

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

// load keeps every stream going. None of its calls may fail.
type load struct {
	*rig
	streams            []*stream
	senders, consumers crew
}

// crew is some goroutines that stop together, between calls.
type crew struct {
	running  sync.WaitGroup
	stopping chan struct{}
	stop     func()
}

func (r *rig) muster(c *crew) {
	c.stopping = make(chan struct{})
	c.stop = sync.OnceFunc(func() {
		close(c.stopping)
		c.running.Wait()
	})
	r.t.Cleanup(c.stop)
}

// repeat calls step with a count from 1.
func (r *rig) repeat(c *crew, name string, as *client.Client, step func(context.Context, *client.Client, int) error) {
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
func (r *rig) as(user, secretFile string) *client.Client {
	secret, err := os.ReadFile(secretFile)
	must(r.t, err)
	return r.connect(certs.Files{CA: r.certs.CA}, user, strings.TrimSpace(string(secret)))
}

// startLoad works as a user whose grants the old binary stored.
func (r *rig) startLoad() *load {
	for _, line := range []string{
		"user add shop --secret-out shop.secret", "user grant shop send *", "user grant shop consume *",
		"group create gateway --lite-parent chats --exclusive", "group create retrying --max-attempts 2",
	} {
		r.run(*oldBinary, line)
	}
	l := &load{rig: r, streams: newStreams()}
	r.muster(&l.senders)
	r.muster(&l.consumers)
	must(r.t, subscribe(r.ctx, r.Client, "chats", "gateway", "consumer", rooms...))
	for _, s := range l.streams {
		r.repeat(&l.senders, "the sender of "+s.topic, r.as("shop", l.secretFile()), s.send)
		for _, reader := range s.readers {
			r.repeat(&l.consumers, "group "+reader.poll.Group, r.as("shop", l.secretFile()), reader.receive)
		}
	}
	r.repeat(&l.consumers, "the redrive", r.Client, func(ctx context.Context, c *client.Client, _ int) error {
		time.Sleep(200 * time.Millisecond) // Some dead letters wait through each step.
		_, err := c.RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: "retrying"})
		return err
	})
	return l
}

func (l *load) secretFile() string { return filepath.Join(l.dir, "shop.secret") }

// promises has what each stream has been promised so far.
func (l *load) promises() map[*stream][]*apipb.Message {
	promises := map[*stream][]*apipb.Message{}
	for _, s := range l.streams {
		promises[s] = s.promises()
	}
	return promises
}

// awaitSends waits until each stream has sent some more of every kind.
func (l *load) awaitSends() {
	l.t.Helper()
	for s, before := range l.promises() {
		l.eventually(func() error {
			if more := len(s.promises()) - len(before); more < 15 {
				return fmt.Errorf("only %d more messages were sent to %s", more, s.topic)
			}
			return nil
		})
	}
}

// awaitAcks waits until each group has acked all that has been promised so far.
func (l *load) awaitAcks() {
	l.t.Helper()
	for s, promised := range l.promises() {
		for _, reader := range s.readers {
			l.eventually(func() error {
				if err := reader.owed(promised); err != nil {
					return fmt.Errorf("group %s: %w", reader.poll.Group, err)
				}
				return nil
			})
		}
	}
}

// audit has a new group read each stream from its start, which must give all that was promised.
func (r *rig) audit(as *client.Client, promises map[*stream][]*apipb.Message) {
	r.t.Helper()
	for s, promised := range promises {
		auditor := &reader{poll: &apipb.ReceiveRequest{Group: "audit-" + s.topic}}
		auditor.ready(s)
		auditor.poll.MaxMessages = 1000
		if s.topic == "chats" {
			must(r.t, subscribe(r.ctx, as, s.topic, auditor.poll.Group, auditor.poll.ClientId, rooms...))
		}
		for deadline := time.Now().Add(launchtest.Timeout); auditor.owed(promised) != nil; {
			must(r.t, auditor.receive(r.ctx, as, 0))
			if time.Now().After(deadline) {
				r.t.Fatalf("a new group reads %s: %v", s.topic, auditor.owed(promised))
			}
		}
	}
}
