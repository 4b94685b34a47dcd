package replica

import (
	"context"
	"reflect"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// instance is one run of hashicorp/raft. A snapshot install ends it and starts another.
type instance struct {
	raft  *raft.Raft
	calls chan raft.RPC
	// heartbeat holds one heartbeat that has been answered but that Raft has not seen.
	heartbeat chan *raft.AppendEntriesRequest

	ctx context.Context
	// stopping closes as ctx ends. A future needs a channel of exactly this type.
	stopping chan struct{}
	// interrupt starts the shutdown without waiting for it.
	interrupt func()
	shutdown  raft.Future
}

// configuration returns the newest in the log, which may not be committed.
func (i *instance) configuration() member.Servers {
	return serversOf(i.raft.GetConfiguration().Configuration())
}

// await is Future.Error, except that it returns when the instance stops. Raft
// drops the futures that are queued for apply at shutdown. Each has an exported
// field for just this case, but Raft leaves the field nil and hides the type.
func (i *instance) await(future raft.Future) error {
	if value := reflect.ValueOf(future); value.Kind() == reflect.Pointer {
		value.Elem().FieldByName("ShutdownCh").Set(reflect.ValueOf(i.stopping))
	}
	return future.Error()
}

// deliver has Raft's main goroutine handle a call.
func deliver[Response any](ctx context.Context, i *instance, request any) (*Response, error) {
	// Buffered, so that Raft never waits for a caller who has left.
	answer := make(chan raft.RPCResponse, 1)
	calls := i.calls
	for {
		select {
		case calls <- raft.RPC{Command: request, RespChan: answer}:
			calls = nil
		case answered := <-answer:
			if answered.Error != nil {
				return nil, answered.Error
			}
			return answered.Response.(*Response), nil
		case <-i.stopping:
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "Raft stopped before it answered")
		case <-ctx.Done():
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "Raft did not answer in time")
		}
	}
}

// callRaft is deliver, for an answer that leaves the node.
func callRaft[Response any](ctx context.Context, c *core, running *instance, request any) (*Response, error) {
	response, err := deliver[Response](ctx, running, request)
	// After a storage failure the stores feign success, and Raft may have answered from that.
	if failure := c.life.Failed(); failure != nil {
		return nil, failure
	}
	return response, err
}

func (i *instance) relayHeartbeats() {
	for {
		select {
		case heartbeat := <-i.heartbeat:
			_, _ = deliver[raft.AppendEntriesResponse](i.ctx, i, heartbeat) // The leader has had its answer.
		case <-i.stopping:
			return
		}
	}
}
