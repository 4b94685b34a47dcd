package replica

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

type stuckMachine struct {
	raft.MockFSM
	entered, release chan struct{}
}

func (m *stuckMachine) Apply(*raft.Log) any {
	close(m.entered)
	<-m.release
	return nil
}

// This also shows when a new version of Raft drops the field that await sets.
func TestFuturesAreReleasedWhenTheInstanceStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := raft.DefaultConfig()
		config.LocalID, config.Logger = "a", hclog.NewNullLogger()
		stores, machine := raft.NewInmemStore(), &stuckMachine{entered: make(chan struct{}), release: make(chan struct{})}
		address, transport := raft.NewInmemTransport("")
		r, err := raft.NewRaft(config, machine, stores, stores, raft.NewInmemSnapshotStore(), transport)
		if err == nil {
			err = r.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "a", Address: address}}}).Error()
		}
		if err != nil {
			t.Fatal(err)
		}
		<-r.LeaderCh()
		future := r.Apply(nil, 0)
		<-machine.entered
		stopped := &instance{stopping: make(chan struct{})}
		close(stopped.stopping)
		shutdown := r.Shutdown()
		if err := stopped.await(future); !errors.Is(err, raft.ErrRaftShutdown) {
			t.Errorf("got %v", err)
		}
		close(machine.release)
		_ = shutdown.Error()
	})
}
