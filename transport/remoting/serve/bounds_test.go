package serve

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/remoting"
)

func rawFrame(header string, body []byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(body)))
	return append(append(binary.BigEndian.AppendUint32(frame, uint32(len(header))), header...), body...)
}

func TestBadFramesAreRefused(t *testing.T) {
	r := newRig(t, map[int]Handler{tested: {Serve: func(call *Call) (*remoting.Frame, error) { return nil, call.JSON(new(any)) }}})
	next := rawFrame(`{"code":9000,"opaque":2}`, []byte("next"))
	deep := strings.Repeat("[", 100_000)
	for want, frame := range map[string][]byte{
		"the limit is 8388608": rawFrame(`{"code":9000,"opaque":1}`, make([]byte, limits.RequestBytes+1)),
		"nests an object":      rawFrame(`{"code":9000,"opaque":1,"extFields":{"a":{}}}`, []byte("body")),
		"nests deeper":         rawFrame(`{"code":9000,"opaque":1,"x":`+deep, nil),
		"the JSON nests":       rawFrame(`{"code":9001,"opaque":1}`, []byte(deep)),
		"namespace name":       rawFrame(`{"code":9000,"opaque":1,"extFields":{"ns":"a%b"}}`, nil),
	} {
		replies := map[int32]*remoting.Frame{}
		for _, reply := range r.exchange(append(frame, next...), 2) {
			replies[reply.Opaque] = reply
		}
		if len(replies) != 2 || replies[1].Code != remoting.MessageIllegal || !strings.Contains(replies[1].Remark, want) || string(replies[2].Body) != "next" {
			t.Errorf("%s: got %+v and %+v", want, replies[1], replies[2])
		}
	}
	unreadable := [][]byte{
		rawFrame("not JSON", nil), []byte("\x00\x00\x00\x00\x00\x00\x00\x00"), []byte("\x00\x00\x00\x08\x07\x00\x00\x04...."), []byte("\x00\x00\x00\x08\x01\x00\x00\x04...."),
		[]byte("\x00\xff\xff\xff\x00\xff\x00\x00"), []byte("\x7f\xff\xff\xff\x00\x00\x00\x02{}"), []byte("\xff\xff\xff\xff\x00\x00\x00\x02{}"),
	}
	for _, frame := range unreadable {
		if replies := r.exchange(append(frame, next...), 1); len(replies) > 0 {
			t.Errorf("%q was answered with %+v", frame, replies[0])
		}
	}
	if counted := r.counted("ferry_client_problems_total", "malformed_frame"); counted != float64(len(unreadable)) {
		t.Errorf("%v were counted", counted)
	}
}

func TestLongHeadersAndLargeBodiesPass(t *testing.T) {
	r := newRig(t, nil)
	body := bytes.Repeat([]byte("0123456"), limits.RequestBytes/7)
	reply, err := r.dial(remoting.Options{}).Do(t.Context(), remoting.NewFrame(echo, body, "subscription", strings.Repeat("\x01", limits.SQLBytes)))
	if err != nil || !bytes.Equal(reply.Body, body) {
		t.Fatal(err)
	}
}

// A burst is many times the budget, and its calls take a while. None may be refused.
func TestABurstIsSlowedAndNotRefused(t *testing.T) {
	for _, c := range []struct {
		oneway       bool
		count, bytes int
	}{{true, 3000, 100}, {true, 2000, 8000}, {false, 2000, 8000}, {false, 40, 1 << 20}} {
		synctest.Test(t, func(t *testing.T) {
			var r *rig
			var served, answered, open atomic.Int64
			r = newRig(t, map[int]Handler{tested: {Order: Sequential, Serve: func(call *Call) (*remoting.Frame, error) {
				if reserved := r.config.Memory.InFlight(); open.Add(1) > mostQueued || open.Load()*int64(c.bytes) > reserved || reserved > memory.LeastBytes/4 {
					t.Errorf("%+v: %d open calls have %d bytes", c, open.Load(), reserved)
				}
				time.AfterFunc(100*time.Millisecond, func() {
					served.Add(1)
					open.Add(-1)
					call.Finish(nil, nil)
				})
				return nil, ErrDeferred
			}}})
			conn, request := r.dial(remoting.Options{}), remoting.NewFrame(tested, make([]byte, c.bytes))
			for range c.count {
				if c.oneway {
					r.check(conn.Oneway(t.Context(), request))
					continue
				}
				r.check(conn.Start(t.Context(), request, func(reply *remoting.Frame, err error) {
					if err == nil && reply.Code == remoting.Success {
						answered.Add(1)
					}
				}))
			}
			time.Sleep(timeout)
			if served.Load() != int64(c.count) || !c.oneway && answered.Load() != int64(c.count) {
				t.Errorf("%+v: %d served, %d answered", c, served.Load(), answered.Load())
			}
		})
	}
}

func TestHeldCallsAreBoundedByMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, map[int]Handler{tested: {Timeout: time.Hour, Serve: func(call *Call) (*remoting.Frame, error) {
			<-call.Done()
			return nil, nil
		}}})
		const calls = 2000
		var refused atomic.Int64
		conn := r.dial(remoting.Options{})
		for range calls {
			r.check(conn.Start(t.Context(), remoting.NewFrame(tested, nil), func(reply *remoting.Frame, err error) {
				if err == nil && reply.Code == remoting.Unavailable {
					refused.Add(1)
				}
			}))
		}
		time.Sleep(timeout)
		if held := calls - refused.Load(); held < 1000 || held > 1400 || r.call(r.dial(remoting.Options{}), echo).Code != remoting.Success {
			t.Errorf("%d calls are held, or another client was refused", held)
		}
		r.check(conn.Close())
		time.Sleep(timeout)
	})
}

func TestSlowClientsGiveTheirMemoryBack(t *testing.T) {
	large := make([]byte, limits.BodyBytes)
	for name, stall := range map[string][]byte{
		"a sender": rawFrame(`{"code":9000}`, large)[:1000],
		"a reader": rawFrame(`{"code":9001}`, nil),
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, map[int]Handler{tested: {Serve: func(call *Call) (*remoting.Frame, error) {
				return Reply(large), call.Memory().Resize(call, len(large))
			}}})
			for range 4 {
				_, err := r.pipe().Write(stall)
				r.check(err)
			}
			synctest.Wait()
			if reserved := r.config.Memory.InFlight(); reserved < limits.BodyBytes {
				t.Errorf("%s: only %d bytes are reserved", name, reserved)
			}
			_, err := r.dial(remoting.Options{}).Do(t.Context(), remoting.NewFrame(tested, large))
			if synctest.Wait(); err != nil || len(r.config.Conns.All()) == 5 {
				t.Errorf("%s: beside it, %v, with %d connections", name, err, len(r.config.Conns.All()))
			}
			r.Close()
			time.Sleep(timeout)
		})
	}
}

func TestSilentAndDeafClientsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		r.pipe()
		_, err := r.pipe().Write(rawFrame(`{"code":9000}`, nil))
		r.check(err)
		live := r.dial(remoting.Options{})
		for began := time.Now(); time.Since(began) < idleTimeout+time.Minute; time.Sleep(25 * time.Second) {
			r.call(live, echo)
			want := 3
			if since := time.Since(began); since > idleTimeout+sweepEvery {
				want = 1
			} else if since > writeTimeout+sweepEvery {
				want = 2
			}
			if got := len(r.config.Conns.All()); got != want {
				t.Errorf("after %s there are %d connections, want %d", time.Since(began), got, want)
			}
		}
	})
}

func TestAClientThatReadsNothingIsNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaf := newRig(t, nil).pipe()
		for written := 0; ; written++ {
			if _, err := deaf.Write(rawFrame(`{"code":9000}`, nil)); err != nil {
				break
			} else if written > mostUnwritten {
				t.Fatalf("%d requests were read", written)
			}
			synctest.Wait()
		}
	})
}

func TestARefusedOnewayCallIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, map[int]Handler{tested: {Serve: func(*Call) (*remoting.Frame, error) { return nil, errBehind }}})
		if replies := r.exchange(append(rawFrame(`{"code":9001,"flag":2}`, nil), rawFrame(`{"code":9000,"opaque":5}`, nil)...), 1); replies[0].Opaque != 5 {
			t.Errorf("it was answered: %+v", replies[0])
		}
		if synctest.Wait(); r.counted("ferry_calls_total", "OVERLOADED") != 1 || r.counted("ferry_client_problems_total", "oneway_refused") != 1 {
			t.Error("it was not counted")
		}
	})
}

func TestAConnectionEndsWithAReset(t *testing.T) {
	r := newRig(t, nil)
	port, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	defer func() { _ = port.Close() }()
	client, err := net.Dial("tcp", port.Addr().String())
	r.check(err)
	defer func() { _ = client.Close() }()
	socket, err := port.Accept()
	r.check(err)
	r.accept(socket)
	r.Close()
	if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}

func FuzzConnection(f *testing.F) {
	f.Add(append(rawFrame(`{"code":9000,"opaque":1,"extFields":{"ns":"a"}}`, []byte("b")), (&remoting.Frame{Code: 27, Flag: 3, Binary: true}).Append(nil)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := newRig(t, nil)
		socket := r.pipe()
		go func() { _, _ = io.Copy(io.Discard, socket) }()
		_, _ = socket.Write(data) // The node may hang up.
		_ = socket.Close()
		if r.call(r.dial(remoting.Options{}), echo).Code != remoting.Success || r.counted("ferry_calls_total", "INTERNAL") > 0 {
			t.Fatal("the node did not take it well")
		}
	})
}

// A call that waits for its reply to be written still has its request.
func TestUnreadRepliesKeepNoRequestsOutsideTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept atomic.Int64
		r := newRig(t, map[int]Handler{tested: {Serve: func(call *Call) (*remoting.Frame, error) {
			kept.Add(int64(len(call.Request.Body)))
			return nil, nil
		}}})
		deaf := r.pipe()
		go func() { _, _ = deaf.Write(bytes.Repeat(rawFrame(`{"code":9001}`, make([]byte, 1<<20)), 16)) }()
		if synctest.Wait(); kept.Load() == 0 || kept.Load() > r.config.Memory.InFlight() {
			t.Errorf("%d bytes are kept, and %d reserved", kept.Load(), r.config.Memory.InFlight())
		}
		r.Close()
		time.Sleep(timeout)
	})
}

// A refused call may have no reservation for its header.
func TestUnreadRefusalsAreFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaf := newRig(t, nil).pipe()
		for written := 0; ; written++ {
			if _, err := deaf.Write(rawFrame(`{"code":9000,"opaque":1,"extFields":{"ns":"%"}}`, nil)); err != nil {
				break
			} else if written > 8 {
				t.Fatalf("%d requests were read", written)
			}
			synctest.Wait()
		}
	})
}
