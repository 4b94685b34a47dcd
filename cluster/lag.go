package cluster

import "time"

// Lag is how well one member keeps up with its leader.
type Lag struct {
	Name string
	// Up says that it has answered lately.
	Up bool
	// Entries counts what the leader has applied, and the member had not when it last said.
	Entries uint64
}

// Lags lists every member while this node leads, and none otherwise. It makes no call.
func (n *Node) Lags() (lags []Lag) {
	t, err := n.serving()
	if err != nil {
		return nil
	}
	applied, lately := n.machine.applied(), time.Now().Add(-n.tuning.answerTimeout())
	for _, server := range n.roster() {
		lag := Lag{Name: n.nameOf(server.ID), Up: true}
		if id := string(server.ID); id != n.self.Id {
			lag.Up = t.followers.get(id).heardSince(lately)
			lag.Entries = applied - min(applied, n.disk.peers.get(server.ID).GetAppliedIndex())
		}
		lags = append(lags, lag)
	}
	return lags
}
