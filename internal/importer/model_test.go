package importer_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/importer"
	"github.com/ferrymq/ferry/internal/importer/sourcetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

var seeds = flag.Uint64("seeds", 4, "how many random migrations to run")

var (
	modelTopics = []string{"orders", "mail"}
	// The last group uses POP.
	modelGroups = []string{"billing", "audit", "pop"}
)

// TestFerryOwesWhatTheSourceOwes runs imports that are killed, overlap and race with a busy
// source. At the end, each group must get from Ferry exactly what the source would still give it.
func TestFerryOwesWhatTheSourceOwes(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(newRig(t, 1), seed)
			following := w.importer(importer.Config{})
			for range 12 {
				for range 40 {
					w.step()
				}
				w.Advance(time.Duration(w.number(50_000)) * time.Millisecond)
				w.importWhileBusy(following)
			}
			if report := w.finish(following); !report.Complete() {
				t.Fatalf("got %+v", report)
			}
			w.Advance(3 * time.Hour)
			got := w.drainFerry()
			for _, b := range w.brokers {
				b.Checkpoint()
			}
			w.wantCopied(w.importAll(), &apipb.ImportCounts{})
			if want := w.drainSource(); !slices.Equal(got, want) {
				t.Errorf("Ferry gave %d, and the source owed %d; only Ferry: %v; only the source: %v", len(got), len(want), surplus(got, want), surplus(want, got))
			}
			w.Verify()
		})
	}
}

func surplus(these, those []string) (only []string) {
	those = slices.Clone(those)
	for _, one := range these {
		if at := slices.Index(those, one); at >= 0 {
			those = slices.Delete(those, at, at+1)
		} else {
			only = append(only, one)
		}
	}
	return only
}

type world struct {
	*rig
	brokers []*sourcetest.Broker

	mu     sync.Mutex
	random *rand.Rand
	sent   int
	// due has the earliest time for each delayed body.
	due      map[string]int64
	timers   map[*sourcetest.Broker][]*remoting.Message
	receipts map[*sourcetest.Broker][]sourcetest.Receipt
}

func newWorld(r *rig, seed uint64) *world {
	w := &world{
		rig: r, brokers: []*sourcetest.Broker{r.broker, r.addBroker("broker-b")}, random: rand.New(rand.NewPCG(seed, 1)), due: make(map[string]int64),
		timers: make(map[*sourcetest.Broker][]*remoting.Message), receipts: make(map[*sourcetest.Broker][]sourcetest.Receipt),
	}
	for _, b := range w.brokers {
		b.CreateTopic("mail", sourcetest.Topic{Queues: 2})
		for _, group := range modelGroups {
			b.CreateGroup(group, "")
			for _, topic := range modelTopics {
				b.Commit(group, topic, 0, 0)
			}
		}
	}
	return w
}

func (w *world) number(below int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(below)
}

// step is one act of the source's producers, consumers or timers.
func (w *world) step() {
	w.mu.Lock()
	defer w.mu.Unlock()
	pick := w.random.IntN
	b, topic, queue, group := w.brokers[pick(2)], modelTopics[pick(2)], int32(pick(2)), modelGroups[pick(2)]
	fails := func(*remoting.Message) int { return []int{0, 0, 0, 1, 1, 2, -1}[pick(7)] }
	w.sent++
	body := fmt.Sprint("m", w.sent)
	switch act := pick(20); {
	case act < 3:
		b.Send(message(topic, queue, fmt.Sprintf("plain/%d/%d/%06d", slices.Index(w.brokers, b), queue, w.sent)))
	case act < 5:
		level := 1 + pick(3)
		w.due[body] = w.Now().Add(time.Duration(level) * time.Minute).UnixMilli()
		b.Send(message(topic, queue, body, "DELAY", fmt.Sprint(level)))
	case act < 8:
		w.due[body] = w.Now().UnixMilli() + int64(5000+pick(200_000))
		timer := message(topic, queue, body, "TIMER_DELIVER_MS", fmt.Sprint(w.due[body]))
		timer.BornMs = w.Now().UnixMilli()
		for range 1 + pick(5)/4 { // An application may send one object twice in a millisecond.
			w.timers[b] = append(w.timers[b], b.Send(timer))
		}
	case act == 8 && len(w.timers[b]) > 0:
		b.Recall(w.timers[b][len(w.timers[b])-1-pick(min(len(w.timers[b]), 8))])
	case act == 9:
		[]func(){b.Roll, b.Checkpoint, b.Checkpoint}[pick(3)]()
	case act == 10:
		b.Fire(0)
	case act < 14:
		b.Consume(group, topic, queue, 1+pick(3), fails)
	case act == 14:
		b.Consume(group, remoting.RetryPrefix+group, 0, 1+pick(3), fails)
	case act < 17:
		if pick(3) == 0 {
			topic, queue = "%RETRY%pop_"+topic, 0
		}
		w.receipts[b] = append(w.receipts[b], b.Pop("pop", topic, queue, 1+pick(3), time.Minute)...)
	case len(w.receipts[b]) > 0:
		at := len(w.receipts[b]) - 1 - pick(min(len(w.receipts[b]), 4))
		if act == 17 {
			w.receipts[b][at] = b.Postpone(w.receipts[b][at], time.Duration(1+pick(3))*time.Minute)
		} else {
			b.Ack(w.receipts[b][at])
			w.receipts[b] = slices.Delete(w.receipts[b], at, at+1)
		}
	}
}

var errKilled = errors.New("killed")

// mortal fails every call to store from some call on. Ferry may have applied the first of those.
type mortal struct {
	apipb.AdminClient
	left    atomic.Int64
	applies bool
}

func (m *mortal) Import(ctx context.Context, request *apipb.ImportRequest, _ ...grpc.CallOption) (*apipb.ImportResponse, error) {
	left := m.left.Add(-1)
	if left < 0 && !m.applies || left < -1 {
		return nil, errKilled
	}
	response, err := m.AdminClient.Import(ctx, request)
	if left < 0 {
		return nil, errKilled
	}
	return response, err
}

// importWhileBusy runs up to three imports at once, while the source goes on between their requests.
func (w *world) importWhileBusy(following *importer.Importer) {
	w.source.Before(func(*remoting.Frame) bool {
		if w.number(4) == 0 {
			w.step()
		}
		return false
	})
	defer w.source.Before(nil)
	dying := &mortal{AdminClient: w.admin, applies: w.number(2) == 0}
	dying.left.Store(int64(w.number(25)))
	var running sync.WaitGroup
	for _, im := range []*importer.Importer{following, w.importer(importer.Config{Ferry: dying}), w.importer(importer.Config{Topics: []string{"mail"}})} {
		if w.number(2) == 0 {
			continue
		}
		running.Go(func() {
			if err := im.Pass(w.Context()); err != nil && !errors.Is(err, errKilled) {
				w.t.Error(err)
			}
		})
	}
	running.Wait()
}

func (w *world) drainFerry() (got []string) {
	for _, topic := range modelTopics {
		w.awaitTimers(topic, 0)
		for _, group := range modelGroups {
			last := make(map[string]string)
			for _, delivery := range w.drain(topic, group) {
				body := string(delivery.Message.Body)
				got = append(got, fmt.Sprintf("%s:%s:%s#%d", group, topic, body, delivery.Attempt))
				if delivery.Attempt > 1 {
					continue
				}
				// The source fires within the second before. Ferry cannot undo that for a timer that it never saw pending.
				if early := w.due[body] - delivery.VisibleMs; early > 1000 || early > 0 && delivery.Message.DueMs != nil {
					w.t.Errorf("%s came %d ms early", body, early)
				}
				if queue := body[:strings.LastIndex(body, "/")+1]; queue != "" {
					if body < last[queue] {
						w.t.Errorf("%s came after %s", body, last[queue])
					}
					last[queue] = body
				}
			}
		}
	}
	for _, group := range modelGroups {
		for _, letter := range w.node.DeadLetters(group) {
			got = append(got, fmt.Sprintf("%s:dead:%s:%s#%d", group, letter.Origin.Topic, letter.Message.Body, letter.Origin.Attempts))
		}
	}
	slices.Sort(got)
	return got
}

func (w *world) drainSource() (owed []string) {
	for _, b := range w.brokers {
		for _, group := range modelGroups {
			take := func(from string, queue int32, format func(*remoting.Message) string) {
				for _, message := range b.Consume(group, from, queue, 1e6, nil) {
					owed = append(owed, group+":"+format(message))
				}
			}
			for _, topic := range modelTopics {
				next := func(m *remoting.Message) string { return fmt.Sprintf("%s:%s#%d", topic, m.Body, m.ReconsumeTimes+1) }
				take(topic, 0, next)
				take(topic, 1, next)
				take(remoting.RetryPrefix+group+"_"+topic, 0, next)
			}
			take(remoting.RetryPrefix+group, 0, func(m *remoting.Message) string {
				return fmt.Sprintf("%s:%s#%d", m.Properties.Get("RETRY_TOPIC"), m.Body, m.ReconsumeTimes+1)
			})
			take(remoting.DeadLetterPrefix+group, 0, func(m *remoting.Message) string {
				return fmt.Sprintf("dead:%s:%s#%d", m.Properties.Get("RETRY_TOPIC"), m.Body, m.ReconsumeTimes)
			})
		}
	}
	slices.Sort(owed)
	return owed
}
