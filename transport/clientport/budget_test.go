package clientport

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const mib = 1 << 20

// sink takes sends, and answers a receive with as many bytes as it asks for messages.
type sink struct {
	apipb.UnimplementedAdminServer
	// gate holds back the sends to the topic "held".
	gate chan struct{}
}

func (s sink) Send(ctx context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	if request.Topic == "held" {
		select {
		case <-s.gate:
		case <-ctx.Done():
		}
	}
	return &apipb.SendResponse{}, nil
}

func (sink) Receive(ctx context.Context, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	if err := memory.CallOf(ctx).Resize(ctx, int(request.MaxMessages)+100); err != nil {
		return nil, err
	}
	return &apipb.ReceiveResponse{Deliveries: []*apipb.Delivery{{Message: &apipb.Message{Body: make([]byte, request.MaxMessages)}}}}, nil
}

// tight is a server with 4 MiB for large requests, and 8 MiB each for large replies and
// for calls. It refuses an ack in a reply.
type tight struct {
	sink
	t        *testing.T
	ctx      context.Context
	address  string
	budget   *memory.Budget
	refusals atomic.Int64
}

func startTight(t *testing.T) *tight {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	s := &tight{t: t, ctx: ctx, sink: sink{gate: make(chan struct{})}}
	s.budget = memory.New(memory.Config{Bytes: 64 * mib, Refused: func(error) { s.refusals.Add(1) }})
	server := NewServer(Config{Memory: s.budget, Refusal: func(method string, _ error) any {
		if method == apipb.Admin_Ack_FullMethodName {
			return &apipb.Name{Name: "refused"}
		}
		return nil
	}})
	apipb.RegisterAdminServer(server, s.sink)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	s.address = listener.Addr().String()
	return s
}

// metered counts what a client writes, and writes nothing past a bound.
type metered struct {
	net.Conn
	ctx     context.Context
	written *atomic.Int64
	most    int64
}

func (m metered) Write(buffer []byte) (int, error) {
	if m.written.Add(int64(len(buffer))) > m.most {
		<-m.ctx.Done()
	}
	return m.Conn.Write(buffer)
}

func (s *tight) dial(mostWritten int64, options ...grpc.DialOption) (*grpc.ClientConn, *atomic.Int64) {
	written := new(atomic.Int64)
	conn, err := grpc.NewClient("passthrough:///"+s.address, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16*mib)), grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			return metered{conn, s.ctx, written, mostWritten}, err
		}))...)
	check(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn, written
}

const unbounded = 1 << 62

func send(ctx context.Context, conn *grpc.ClientConn, topic string, bytes int) error {
	_, err := apipb.NewAdminClient(conn).Send(ctx, &apipb.SendRequest{Topic: topic, Messages: []*apipb.Message{{Body: make([]byte, bytes)}}})
	return err
}

func (s *tight) await(what string, done func() bool) {
	s.t.Helper()
	for ; !done(); time.Sleep(time.Millisecond) {
		if s.ctx.Err() != nil {
			s.t.Fatalf("never saw %s; %d bytes are in flight", what, s.budget.InFlight())
		}
	}
}

func overloaded(err error) bool {
	return fault.CodeOf(grpcx.FaultIn(status.Convert(err))) == apipb.Code_OVERLOADED
}

func TestRequestsWithNoRoomStayWithTheirSender(t *testing.T) {
	const sends, waiting = 100, 4 * mib * 7 / 8 / streamWindow
	s := startTight(t)
	conn, written := s.dial(unbounded)
	results := make(chan error, sends)
	for range sends {
		go func() { results <- send(s.ctx, conn, "held", 3*mib) }()
	}
	for range sends - waiting - 1 {
		if err := <-results; !overloaded(err) {
			t.Fatalf("a send past the room to wait in gave %v", err)
		}
	}
	check(t, send(s.ctx, conn, "small", 100))
	if most := int64(4*mib + sends*streamWindow); written.Load() > most {
		t.Errorf("the client was let send %d bytes, and there is room for %d", written.Load(), most)
	}
	close(s.gate)
	for range waiting + 1 {
		check(t, <-results)
	}
	s.await("all the room given back", func() bool { return s.budget.InFlight() == 0 })
}

func TestAStalledSendLosesItsMemory(t *testing.T) {
	s := startTight(t)
	stalling, _ := s.dial(mib)
	stalled := make(chan error, 1)
	go func() { stalled <- send(s.ctx, stalling, "t", 3*mib) }()
	s.await("the first send admitted", func() bool { return s.budget.InFlight() > 3*mib })
	conn, _ := s.dial(unbounded)
	check(t, send(s.ctx, conn, "t", 3*mib))
	if err := <-stalled; !overloaded(err) {
		t.Errorf("the stalled send gave %v", err)
	}
}

func TestAnUnreadReplyCountsUntilItsClientIsCutOff(t *testing.T) {
	s := startTight(t)
	stalling, _ := s.dial(unbounded)
	request := &apipb.ReceiveRequest{MaxMessages: 6 * mib}
	unread, err := stalling.NewStream(s.ctx, new(grpc.StreamDesc), apipb.Admin_Receive_FullMethodName)
	check(t, err)
	check(t, unread.SendMsg(request))
	_, err = unread.Header()
	check(t, err)
	conn, _ := s.dial(unbounded)
	check(t, send(s.ctx, conn, "small", 100))
	if held := s.budget.InFlight(); held < 6*mib {
		t.Errorf("only %d bytes are counted", held)
	}
	_, err = apipb.NewAdminClient(conn).Receive(s.ctx, request)
	check(t, err)
	if err := unread.RecvMsg(new(apipb.ReceiveResponse)); status.Code(err) != codes.Unavailable || s.refusals.Load() != 1 {
		t.Errorf("the stalled receive gave %v, with %d refusals", err, s.refusals.Load())
	}
	s.await("all the room given back", func() bool { return s.budget.InFlight() == 0 })
}

func TestCallsThatAreGivenUpAtAnyMomentLeaveNoRoomTaken(t *testing.T) {
	s := startTight(t)
	conn, _ := s.dial(unbounded)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 200 {
				ctx, cancel := context.WithCancel(s.ctx)
				timer, bytes := time.AfterFunc(rand.N(3*time.Millisecond), cancel), 1<<rand.N(20)
				if rand.N(2) == 0 {
					_ = send(ctx, conn, "t", bytes)
				} else {
					_, _ = apipb.NewAdminClient(conn).Receive(ctx, &apipb.ReceiveRequest{MaxMessages: uint32(bytes)})
				}
				timer.Stop()
				cancel()
			}
		})
	}
	callers.Wait()
	s.await("all the room given back", func() bool { return s.budget.InFlight() == 0 })
}

// A client's window update may be behind megabytes of its own requests.
func TestRefusalsGetPastAShutWindow(t *testing.T) {
	const calls, replies = 50, 8
	s := startTight(t)
	hog, err := s.budget.Begin(s.ctx, nil, 8*mib-16<<10)
	check(t, err)
	defer hog.End()
	conn, err := net.Dial("tcp", s.address)
	check(t, err)
	defer func() { _ = conn.Close() }()
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	_, err = conn.Write([]byte(http2.ClientPreface))
	check(t, err)
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	check(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}))
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for id := uint32(1); id < 2*calls; id += 2 {
		block.Reset()
		for _, field := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":authority", "ferry"}, {":path", apipb.Admin_Ack_FullMethodName}, {"content-type", "application/grpc"}} {
			check(t, encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
		}
		check(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true}))
	}
	for ended := 0; ended < calls-replies; {
		frame, err := framer.ReadFrame()
		if err != nil {
			t.Fatalf("after %d refusals: %v", ended, err)
		}
		if headers, is := frame.(*http2.MetaHeadersFrame); is && headers.StreamEnded() {
			if !slices.ContainsFunc(headers.Fields, func(f hpack.HeaderField) bool {
				return f.Name == "grpc-status" && f.Value == strconv.Itoa(int(codes.ResourceExhausted))
			}) {
				t.Fatalf("a call ended with %v", headers.Fields)
			}
			ended++
		}
	}
}

// Its size would be known only once it had been read and inflated.
func TestACompressedRequestIsRefusedUnread(t *testing.T) {
	s := startTight(t)
	conn, _ := s.dial(unbounded, grpc.WithCompressor(grpc.NewGZIPCompressor())) //nolint:staticcheck // the other way registers gzip for the server too
	if err := send(s.ctx, conn, "t", mib); status.Code(err) != codes.Unimplemented {
		t.Errorf("got %v", err)
	}
}
