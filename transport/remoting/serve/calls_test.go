package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
)

// journal lists what handlers have done.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, " ")
}

// slowly takes the milliseconds in the field "takes", and then notes the field "name".
func (j *journal) slowly(call *Call) (*remoting.Frame, error) {
	fields := call.Read()
	select {
	case <-time.After(time.Duration(fields.Int64Or("takes", 0)) * time.Millisecond):
		j.add(fields.Text("name"))
		return nil, nil
	case <-call.Done():
		return nil, call.Err()
	}
}

func TestOnewayCallsRunInOrderAfterTheirConnectionCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const send, commit, leave = 1, 2, 3
		var done journal
		r := newRig(t, map[int]Handler{
			send: {Serve: done.slowly, Order: Sequential}, commit: {Serve: done.slowly, Order: PerQueue}, leave: {Serve: done.slowly, Order: AfterQueues},
		})
		conn := r.dial(remoting.Options{})
		r.config.Conns.All()[0].OnClose(func() { done.add("closed") })
		for _, call := range []struct {
			code               int
			name, queue, takes string
		}{{send, "send1", "", "10"}, {send, "send2", "", "1"}, {commit, "a1", "a", "50"}, {commit, "a2", "a", "1"}, {commit, "b1", "b", "20"}, {leave, "unlock", "", "5"}, {leave, "leave", "", "1"}} {
			r.check(conn.Oneway(t.Context(), remoting.NewFrame(call.code, nil, "name", call.name, "queueId", call.queue, "takes", call.takes)))
		}
		r.check(conn.Start(t.Context(), remoting.NewFrame(commit, nil, "name", "cancelled", "queueId", "c", "takes", "30"), func(*remoting.Frame, error) {}))
		synctest.Wait()
		r.check(conn.Close())
		time.Sleep(time.Second)
		if want := "send1 send2 b1 a1 a2 unlock leave closed"; done.String() != want || len(r.config.Conns.All()) != 0 {
			t.Errorf("got %s\nwant %s", &done, want)
		}
	})
}

func TestACallLearnsWhetherItsReplyWasWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done journal
		deferred := make(chan *Call, 2)
		r := newRig(t, map[int]Handler{tested: {Order: Sequential, Serve: func(call *Call) (*remoting.Frame, error) {
			call.OnWritten(func(maybe bool) { done.add(fmt.Sprint(maybe)) })
			deferred <- call
			return nil, ErrDeferred
		}}})
		conn := r.dial(remoting.Options{})
		for range 2 {
			r.check(conn.Start(t.Context(), remoting.NewFrame(tested, nil), func(_ *remoting.Frame, err error) { done.add(fmt.Sprint("failed=", err != nil)) }))
		}
		first, second := <-deferred, <-deferred
		second.Finish(nil, nil)
		synctest.Wait()
		r.check(conn.Close())
		synctest.Wait()
		first.Finish(nil, nil)
		if slices.Sort(done.lines[:2]); done.String() != "failed=false true failed=true false" {
			t.Error(&done)
		}
	})
}

func TestEveryFaultHasACode(t *testing.T) {
	for number, name := range apipb.Code_name {
		if _, mapped := replyCodes[apipb.Code(number)]; !mapped && number != 0 {
			t.Errorf("%s has none", name)
		}
	}
}

func TestErrorsThatAClientWouldMisreadCloseTheConnection(t *testing.T) {
	failing := Handler{Serve: func(call *Call) (*remoting.Frame, error) {
		return nil, fault.New(apipb.Code(apipb.Code_value[call.Request.Fields.Get("fault")]), "no")
	}}
	r := newRig(t, map[int]Handler{14: failing, 36: failing, 38: failing, 10: failing})
	const closed = -1
	for _, c := range []struct {
		code, version int
		fault         string
		want          int
	}{
		{10, 0, "OVERLOADED", 14}, {10, 0, "BODY_EMPTY", 13}, {14, 0, "FORBIDDEN", 16}, {36, 0, "BAD_REQUEST", 13}, {36, 0, "FORBIDDEN", 16},
		{14, 0, "UNAVAILABLE", closed}, {36, 0, "DISK_FULL", closed}, {38, 0, "OVERLOADED", closed}, {14, 0, "INTERNAL", closed}, {36, goVersion, "FORBIDDEN", closed},
	} {
		_, err := r.dial(remoting.Options{}).Do(t.Context(), &remoting.Frame{Code: c.code, Version: c.version, Fields: remoting.NewFields("fault", c.fault)})
		if remoting.CodeOf(err) != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAPanicCostsOneCall(t *testing.T) {
	r := newRig(t, map[int]Handler{tested: {Order: Sequential, Serve: func(*Call) (*remoting.Frame, error) { panic("bug") }}})
	conn := r.dial(remoting.Options{})
	r.check(conn.Oneway(t.Context(), remoting.NewFrame(tested, nil)))
	if reply := r.call(conn, tested); reply.Code != remoting.SystemError || r.call(conn, echo).Code != remoting.Success || r.counted("ferry_calls_total", "INTERNAL") != 2 {
		t.Errorf("got %+v", reply)
	}
}

func TestCallsWaitThroughAnElectionOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done journal
		const held = tested + 1
		r := newRig(t, map[int]Handler{tested: {Serve: done.slowly}, held: {Serve: done.slowly, Timeout: time.Minute}})
		conn := r.dial(remoting.Options{})
		expect := func(code int, takes time.Duration, want int, after time.Duration) {
			t.Helper()
			began := time.Now()
			reply := r.call(conn, code, "name", "n", "takes", strconv.FormatInt(takes.Milliseconds(), 10))
			if reply.Code != want || time.Since(began) != after || want != 0 && !strings.Contains(reply.Remark, "ferry cluster status") {
				t.Errorf("got %d after %s, want %d after %s: %s", reply.Code, time.Since(began), want, after, reply.Remark)
			}
		}
		expect(tested, 10*time.Second, remoting.Success, 10*time.Second)
		expect(tested, time.Hour, remoting.Unavailable, callTimeout)
		r.host.lose()
		synctest.Wait()
		expect(tested, time.Hour, remoting.Unavailable, electionWait)
		expect(tested, time.Hour, remoting.Unavailable, shortestWait)
		expect(held, 40*time.Second, remoting.Success, 40*time.Second)
	})
}

func TestAClusterBelowTheFeatureLevelRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		r.level.Store(featureLevel - 1)
		if reply := r.call(r.dial(remoting.Options{}), echo); reply.Code != remoting.Unavailable || !strings.Contains(reply.Remark, "finish the upgrade") {
			t.Errorf("got %+v", reply)
		}
	})
}

func TestDrainAnswersOpenCallsAndRefusesNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done journal
		r := newRig(t, map[int]Handler{tested: {Serve: done.slowly}})
		conn := r.dial(remoting.Options{})
		r.check(conn.Start(t.Context(), remoting.NewFrame(tested, nil, "name", "open", "takes", "900"), func(_ *remoting.Frame, err error) { done.add(fmt.Sprint(err)) }))
		synctest.Wait()
		var draining sync.WaitGroup
		draining.Go(r.Drain)
		synctest.Wait()
		r.check(conn.Oneway(t.Context(), remoting.NewFrame(tested, nil, "name", "oneway")))
		if reply := r.call(conn, echo); reply.Code != remoting.Unavailable {
			t.Errorf("got %+v", reply)
		}
		draining.Wait()
		if <-conn.Done(); done.String() != "oneway open <nil>" {
			t.Error(&done)
		}
	})
}

func TestRequestsToAClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		var got journal
		client := r.dial(remoting.Options{Namespace: "prod", OnRequest: func(request *remoting.Frame) *remoting.Frame {
			if got.add(fmt.Sprint(request.Code, request.IsOneway())); request.Code == tested {
				return nil
			}
			return remoting.NewFrame(7, request.Body)
		}})
		r.call(client, echo)
		conn := r.config.Conns.All()[0]
		r.check(conn.Oneway(t.Context(), remoting.NewFrame(40, nil)))
		reply, err := conn.Call(t.Context(), remoting.NewFrame(326, []byte("b")))
		if err != nil || reply.Code != 7 || string(reply.Body) != "b" || got.String() != "40 true 326 false" || conn.Namespace() != "prod" || !conn.May(access.ClusterAdmin) {
			t.Errorf("got %+v, %v, %s", reply, err, &got)
		}
		time.AfterFunc(time.Second, func() { _ = client.Close() })
		if _, err := conn.Call(t.Context(), remoting.NewFrame(tested, nil)); !errors.Is(err, errClosed) {
			t.Errorf("unanswered: %v", err)
		}

		// A client that reads nothing is sent only so much.
		synctest.Wait()
		r.pipe()
		conn, large := r.config.Conns.All()[0], remoting.NewFrame(326, make([]byte, requestBytes/2))
		for _, want := range []error{context.DeadlineExceeded, context.DeadlineExceeded, errBehind} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := conn.Oneway(ctx, large)
			if cancel(); !errors.Is(err, want) || r.config.Memory.InFlight() < requestBytes/2 {
				t.Errorf("got %v with %d bytes reserved, want %v", err, r.config.Memory.InFlight(), want)
			}
		}
	})
}

func TestNamespaces(t *testing.T) {
	for name, whole := range map[string]string{
		"orders": "prod%orders", "%DLQ%g": "%DLQ%prod%g", "%RETRY%g": "%RETRY%prod%g", "old%orders": "prod%old%orders", "TBW102": "TBW102", ReplyTopic: ReplyTopic,
	} {
		if shown, inside := Namespace("prod").ShownTopic(whole); Namespace("prod").Topic(name) != whole || shown != name || !inside {
			t.Errorf("%s is %s, and is shown as %s", name, Namespace("prod").Topic(name), shown)
		}
	}
	for _, foreign := range []string{"orders", "production%orders", "%RETRY%test%g"} {
		if shown, inside := Namespace("prod").ShownTopic(foreign); shown != foreign || inside {
			t.Errorf("%s is shown as %s", foreign, shown)
		}
	}
}

func TestGoCallsThatMayBeOnewayOutliveTheirConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done journal
		codes := []int{remoting.SendMessage, remoting.SendBatch, remoting.CommitOffset, remoting.EndTransaction, remoting.UnlockQueues, remoting.PullMessage}
		handlers := map[int]Handler{}
		for _, code := range codes {
			handlers[code] = Handler{Serve: done.slowly}
		}
		r := newRig(t, handlers)
		conn := r.dial(remoting.Options{})
		for i, code := range codes {
			request := &remoting.Frame{Code: code, Version: goVersion, Fields: remoting.NewFields("name", strconv.Itoa(code), "takes", strconv.Itoa(i+1))}
			r.check(conn.Start(t.Context(), request, func(*remoting.Frame, error) {}))
		}
		synctest.Wait()
		r.check(conn.Close())
		if time.Sleep(time.Second); done.String() != "10 320 15 37 42" {
			t.Errorf("these ran: %s", &done)
		}
	})
}

// A client has one connection for a node's two roles.
func TestARouteRefusedAtAStopCostsNoOpenCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done journal
		r := newRig(t, map[int]Handler{tested: {Serve: done.slowly}})
		conn := r.dial(remoting.Options{})
		r.check(conn.Start(t.Context(), remoting.NewFrame(tested, nil, "name", "open", "takes", "900"), func(_ *remoting.Frame, err error) { done.add(fmt.Sprint(err)) }))
		synctest.Wait()
		go r.Drain()
		synctest.Wait()
		refused := r.call(conn, remoting.GetRoute)
		if time.Sleep(timeout); refused.Code != remoting.Unavailable || done.String() != "open <nil>" || conn.Err() == nil {
			t.Errorf("the route got %d, the open call %s, and the connection %v", refused.Code, &done, conn.Err())
		}
	})
}
