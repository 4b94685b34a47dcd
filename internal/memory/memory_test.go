package memory

import (
	"context"
	"net"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	mib    = 1 << 20
	window = 64 << 10
)

// rig has a budget with 16 MiB for large requests, and 32 MiB each for replies and calls.
type rig struct {
	*Budget
	t *testing.T
}

func inBubble(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{New(Config{Bytes: 256 * mib}), t}
		t.Cleanup(func() {
			synctest.Wait()
			if left := r.InFlight(); left != 0 {
				t.Errorf("%d bytes were never given back", left)
			}
		})
		test(r)
	})
}

// endless is a connection that moves any bytes at once.
type endless struct{ net.Conn }

func (endless) Read(buffer []byte) (int, error)  { return len(buffer), nil }
func (endless) Write(buffer []byte) (int, error) { return len(buffer), nil }
func (endless) Close() error                     { return nil }
func (endless) RemoteAddr() net.Addr             { return &net.TCPAddr{} }

func (r rig) connect(trusted bool) *Connection {
	connection := r.Watch(endless{}, trusted, func() {})
	r.t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func (r rig) begin(ctx context.Context, from *Connection) *Call {
	r.t.Helper()
	call, err := r.Begin(ctx, from, 0)
	r.t.Cleanup(call.End)
	r.check(err)
	return call
}

func (r rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// started returns the result of a function, which is empty while that waits.
func started(run func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- run() }()
	synctest.Wait()
	return result
}

func (r rig) admit(from *Connection, bytes int) (*Call, chan error) {
	call := r.begin(r.t.Context(), from)
	return call, started(func() error { return call.Admit(bytes, window) })
}

func (r rig) expect(what string, result chan error, want string) {
	r.t.Helper()
	synctest.Wait()
	got := "waits"
	if len(result) > 0 {
		if err := <-result; err == nil {
			got = "passes"
		} else if got = err.Error(); fault.CodeOf(err) == apipb.Code_OVERLOADED {
			got = "is refused"
		}
	}
	if got != want {
		r.t.Fatalf("%s %s; wanted: %s", what, got, want)
	}
}

func TestLargeRequestsWaitInOrderAndSmallerOnesPassThem(t *testing.T) {
	inBubble(t, func(r rig) {
		from := r.connect(false)
		holder, held := r.admit(r.connect(false), 15*mib)
		r.expect("the first", held, "passes")
		second, huge := r.admit(r.connect(false), 20*mib)
		_, third := r.admit(from, mib)
		r.expect("one that would fit, behind one that does not,", third, "waits")
		for _, bytes := range []int{1, SmallBytes, MediumBytes} {
			_, smaller := r.admit(from, bytes)
			r.expect("a smaller one", smaller, "passes")
		}
		holder.End()
		r.expect("one larger than the pool, once it is alone,", huge, "passes")
		r.expect("the third", third, "waits")
		second.End()
		r.expect("the third", third, "passes")
	})
}

func TestWaitingIsBoundedInBytesAndInTime(t *testing.T) {
	inBubble(t, func(r rig) {
		from := r.connect(false)
		r.admit(r.connect(false), 16*mib)
		ctx, cancel := context.WithTimeout(r.t.Context(), 4*time.Second)
		defer cancel()
		hurried := r.begin(ctx, from)
		first := started(func() error { return hurried.Admit(mib, window) })
		var last chan error
		for range 16*mib/window - 1 {
			_, last = r.admit(r.connect(false), mib)
		}
		_, surplus := r.admit(from, mib)
		r.expect("one more than there are windows for", surplus, "is refused")
		_, forwarded := r.admit(r.connect(true), mib)
		r.expect("another node's", forwarded, "waits")
		time.Sleep(2 * time.Second)
		r.expect("one that is half-way to its deadline", first, "is refused")
		r.expect("one with no deadline", last, "waits")
		time.Sleep(longestWait)
		r.expect("one with no deadline", last, "is refused")
	})
}

func TestUnauthenticatedCallsTakeNothingThatUsersWaitFor(t *testing.T) {
	inBubble(t, func(r rig) {
		from := r.connect(false)
		r.check(r.begin(AsUnauthenticated(r.t.Context()), from).Admit(16*mib, window))
		_, user := r.admit(from, 16*mib)
		r.expect("a user's request", user, "passes")
	})
}

func TestPollsAndBusyConnectionsLeaveRoomForOthers(t *testing.T) {
	inBubble(t, func(r rig) {
		busy := r.connect(false)
		for r.begin(r.t.Context(), busy).Linger() == nil {
		}
		calls := 0
		for ; ; calls++ {
			call, err := r.Begin(r.t.Context(), busy, 0)
			if r.t.Cleanup(call.End); err != nil {
				break
			}
		}
		if want := 4 * mib / callBytes; calls < want-1 || calls > want {
			r.t.Errorf("polls left room for %d calls of their connection, not %d", calls, want)
		}
		node := r.connect(true)
		for range 4 * fewCalls {
			r.begin(r.t.Context(), node)
		}
		_, small := r.admit(r.connect(false), SmallBytes)
		r.expect("another client's send", small, "passes")
	})
}

func TestOneConnectionLeavesHalfOfEachPoolToOthers(t *testing.T) {
	for _, bytes := range []int{MediumBytes, mib} {
		inBubble(t, func(r rig) {
			ctx, greedy, other := r.t.Context(), r.connect(false), r.connect(false)
			for range 500 {
				r.admit(greedy, bytes)
				call := r.begin(ctx, greedy)
				started(func() error { return call.Resize(ctx, bytes) })
			}
			call, request := r.admit(other, bytes)
			r.expect("another client's request", request, "passes")
			r.expect("its reply", started(func() error { return call.Resize(ctx, bytes) }), "passes")
			r.admit(r.connect(false), 16*mib)
			_, request = r.admit(other, mib)
			r.expect("one that finds the pool full", request, "waits")
		})
	}
}

func TestUnreadRepliesThatHadNoRoomKeepTheirClientsCallsOut(t *testing.T) {
	inBubble(t, func(r rig) {
		from := r.connect(false)
		for unread := 0; ; unread++ {
			call, err := r.Begin(r.t.Context(), from, 0)
			if err != nil {
				call.End()
				break
			} else if unread > 32 {
				t.Fatalf("%d MiB are unread", unread)
			}
			call.Writing(mib)
			call.End()
		}
		r.begin(r.t.Context(), r.connect(false))
		if time.Sleep(maxLag + sweepPeriod); !from.closed.Load() {
			t.Error("the client was not cut off")
		}
	})
}

// flow moves bytes through a connection at a rate, until the test ends.
func (r rig) flow(move func([]byte) (int, error), rate int) {
	go func() {
		for ; r.t.Context().Err() == nil; time.Sleep(time.Second / 10) {
			_, _ = move(make([]byte, rate/10))
		}
	}()
	r.t.Cleanup(func() { time.Sleep(time.Second) })
}

func TestASlowRequestKeepsItsRoomOnlyWhileNobodyWantsIt(t *testing.T) {
	for rate, lasts := range map[int]time.Duration{0: maxLag, slowestRate / 2: 2 * maxLag, 2 * slowestRate: longestTransfer} {
		inBubble(t, func(r rig) {
			from := r.connect(false)
			r.flow(from.Read, rate)
			slow, _ := r.admit(from, 16*mib)
			abandoned := slow.Arriving(true)
			time.Sleep(time.Minute)
			wanted := time.Now()
			r.admit(r.connect(false), mib)
			<-abandoned
			if took := time.Since(wanted); took < lasts-sweepPeriod || took > lasts+2*sweepPeriod || from.closed.Load() {
				t.Errorf("at %d bytes a second it lasted %s, not %s; closed: %v", rate, took, lasts, from.closed.Load())
			}
		})
	}
}

func TestAReplyKeepsItsRoomUntilItIsWrittenOrItsClientIsCutOff(t *testing.T) {
	for name, trusted := range map[string]bool{"client": false, "node": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r rig) {
				ctx, from, idle := r.t.Context(), r.connect(trusted), r.connect(false)
				r.check(r.begin(ctx, idle).Linger())
				stalled := r.begin(ctx, from)
				r.check(stalled.Resize(ctx, 32*mib))
				stalled.Writing(32 * mib)
				stalled.End()
				time.Sleep(time.Minute)
				next := r.begin(ctx, idle)
				reserved := started(func() error { return next.Resize(ctx, mib) })
				time.Sleep(maxLag - sweepPeriod)
				r.expect("the next reply", reserved, "waits")
				time.Sleep(sweepPeriod)
				if trusted {
					time.Sleep(time.Minute)
					r.expect("the next reply", reserved, "waits")
					stalled.Written()
				}
				r.expect("the next reply", reserved, "passes")
				if from.closed.Load() == trusted || idle.closed.Load() {
					t.Errorf("closed: the stalled connection %v, and the idle one %v", from.closed.Load(), idle.closed.Load())
				}
			})
		})
	}
}

func TestWorkThatIsDoneGoesFirst(t *testing.T) {
	inBubble(t, func(r rig) {
		ctx := r.t.Context()
		holder, early, late := r.begin(ctx, r.connect(false)), r.begin(ctx, nil), r.begin(ctx, nil)
		r.check(holder.Reserve(ctx, 32*mib, time.Now()))
		notBegun := started(func() error { return early.Reserve(ctx, 4*mib, time.Now().Add(time.Second)) })
		done := started(func() error { return late.Resize(ctx, 4*mib) })
		r.check(holder.Resize(ctx, 28*mib))
		r.expect("a reply whose work is done", done, "passes")
		time.Sleep(time.Second)
		r.expect("one whose time ran out", notBegun, "is refused")
	})
}

func TestRefusalsSlowAConnectionUntilTheirRepliesJam(t *testing.T) {
	inBubble(t, func(r rig) {
		from := r.connect(false)
		refuse := func() (call *Call, inReply bool) {
			call, _ = r.Begin(r.t.Context(), from, 64*mib)
			defer call.End()
			if inReply = call.MayRefuseInReply(); inReply {
				call.Writing(100)
			}
			return call, inReply
		}
		pause := func() time.Duration {
			began := time.Now()
			_, _ = from.Read(make([]byte, 32<<10))
			return time.Since(began)
		}
		var unwritten *Call
		for range refusingReplies {
			unwritten, _ = refuse()
		}
		if took := pause(); took != refusalPause {
			t.Errorf("a read behind unwritten refusals paused for %s", took)
		}
		if _, inReply := refuse(); inReply || pause() != 0 {
			t.Error("a jammed connection got one more reply, or was not read freely")
		}
		unwritten.Written()
		if _, inReply := refuse(); !inReply {
			t.Error("the jam outlasted a written reply")
		}
		if time.Sleep(maxLag + sweepPeriod); !from.closed.Load() {
			t.Error("a client that reads nothing was not cut off")
		}
	})
}

func TestTheDefaultIsTheContainersLimitOrHalfOfTheMachine(t *testing.T) {
	for _, test := range [][3]uint64{{512 * mib, 8192 * mib, 512 * mib}, {0, 8192 * mib, 4096 * mib}, {1 << 62, 8192 * mib, 4096 * mib}, {512 * mib, 0, 512 * mib}, {0, 0, defaultBytes}} {
		if got := defaultOf(test[0], test[1]); got != int64(test[2]) {
			t.Errorf("a container of %d on a machine of %d gets %d", test[0], test[1], got)
		}
	}
}

func TestGosLimitIsLoweredAndNeverRaised(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(1 << 40))
	for _, budget := range []int64{8 << 30, 16 << 30} {
		if LimitProcess(budget); debug.SetMemoryLimit(-1) != 7<<30 {
			t.Errorf("a budget of %d left the limit at %d", budget, debug.SetMemoryLimit(-1))
		}
	}
}
