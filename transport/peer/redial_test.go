package peer

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestAPeerThatIsBackIsNotJudgedByAnOldFailure(t *testing.T) {
	var back atomic.Bool
	p := newPair(t, func(p *pair) {
		p.caller.pool.dial = func(ctx context.Context, address string) (net.Conn, error) {
			if !back.Load() {
				return nil, errors.New("still down")
			}
			time.Sleep(2 * redialAfter) // A busy machine, or a distant one.
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	})
	remote := p.caller.Peer("b", p.address)
	// The first finds the failure, and the second finds the connection failed.
	for range 2 {
		wantFault(t, failed(remote.Probe(p.ctx, &peerpb.ProbeRequest{})), apipb.Code_UNAVAILABLE, "still down")
	}
	back.Store(true)
	wantFault(t, failed(remote.Probe(p.ctx, &peerpb.ProbeRequest{})), apipb.Code_LIMIT_REACHED, "reached the node")
}
