package pull

import (
	"testing"

	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

type ledByOne struct{ Broker }

func (ledByOne) LeaderOfQueue(*forwardpb.Queue) string { return "10.0.0.1:8082" }

// Only a pull from the master carries a commit, and a queue that holds all the leases it may would wait for one.
func TestABusyQueueCommitsLongBeforeItHasAllItsLeases(t *testing.T) {
	const batch, leases = 32, 16_384
	h, fromMaster := handlers{ledByOne{}}, 0
	for offset := uint64(7); offset < leases; offset += batch {
		if h.nextBroker(&forwardpb.PullRequest{Offset: offset}, offset+batch) == 0 {
			fromMaster++
		}
	}
	if pulls := leases / batch; fromMaster < 4 || fromMaster > pulls/20 {
		t.Errorf("%d of %d pulls went to the master", fromMaster, pulls)
	}
}
