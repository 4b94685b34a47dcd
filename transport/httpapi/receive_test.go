package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A hastyClient is both ends of one poll: the broker, and a client that hangs up as soon as it has
// a whole JSON value, or early, while the message is being leased.
type hastyClient struct {
	apipb.AdminClient
	*httptest.ResponseRecorder
	hangUp           func()
	early, givenBack bool
}

func (h *hastyClient) Receive(context.Context, *apipb.ReceiveRequest, ...grpc.CallOption) (*apipb.ReceiveResponse, error) {
	if h.early {
		h.hangUp()
	}
	return &apipb.ReceiveResponse{Deliveries: []*apipb.Delivery{{Handle: "h", Message: &apipb.Message{Body: []byte("x")}}}}, nil
}

func (h *hastyClient) ChangeInvisible(context.Context, *apipb.ChangeInvisibleRequest, ...grpc.CallOption) (*apipb.Empty, error) {
	h.givenBack = true
	return &apipb.Empty{}, nil
}

func (*hastyClient) SetReadDeadline(time.Time) error { return nil }

func (h *hastyClient) Write(data []byte) (int, error) {
	count, err := h.ResponseRecorder.Write(data)
	if json.Valid(h.Body.Bytes()) {
		h.hangUp()
	}
	return count, err
}

func TestAMessageIsEitherWrittenOrGivenBack(t *testing.T) {
	for _, early := range []bool{false, true} {
		ctx, hangUp := context.WithCancel(context.WithValue(t.Context(), http.LocalAddrContextKey, watchedAddr{}))
		client := &hastyClient{ResponseRecorder: httptest.NewRecorder(), hangUp: hangUp, early: early}
		New(Config{
			Admin: func(_, _ string) apipb.AdminClient { return client }, Crowded: func() bool { return false }, Now: time.Now,
			Logger: hclog.NewNullLogger(), Memory: memory.New(memory.Config{Bytes: 1 << 30}), Metrics: metrics.New(),
		}).ServeHTTP(client, httptest.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/v1/groups/g/receive", strings.NewReader(`{"topic":"t"}`)))
		if written := strings.Contains(client.Body.String(), `"handle":"h"`); written == early || client.givenBack != early {
			t.Errorf("hanging up early: %t, given back: %t, and the reply is %s", early, client.givenBack, client.Body)
		}
	}
}
