package diskguard

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// AdmitEntries refuses new entries that the node might be unable to apply. Unapplied is the
// bytes of the committed entries that follow space.Applied.
func (g *Guard) AdmitEntries(space *Space, unapplied, bytes int64) error {
	// Committed entries have taken their room in the Raft log already.
	needed := (amplification-1)*unapplied + amplification*bytes
	if needed >= space.room {
		g.wantedRoom.Store(needed)
		return g.errNoRoom("entries", needed, space.room)
	}
	g.pending.Store(needed)
	g.accepted()
	return nil
}

// AdmitSnapshot refuses snapshot files that would not fit beside the reserve.
func (g *Guard) AdmitSnapshot(space *Space, bytes int64) error {
	if bytes > space.Available {
		g.wantedFree.Store(bytes)
		return g.errNoRoom("a snapshot", bytes, space.Available)
	}
	g.accepted()
	return nil
}

// SendsRefused reports whether the leader refuses sends for lack of disk space.
func (g *Guard) SendsRefused() bool { return g.sendsRefused.Load() }

// SetSendsRefused takes the leader's SendsRefused.
func (g *Guard) SetSendsRefused(refused bool) { g.sendsRefused.Store(refused) }

func (g *Guard) accepted() {
	g.wantedRoom.Store(0)
	g.wantedFree.Store(0)
}

func (g *Guard) errNoRoom(what string, needed, room int64) error {
	return fault.New(apipb.Code_DISK_FULL, "node %q needs %s of disk for %s, and has %s; free space on its volume",
		g.config.Name, MiB(needed), what, MiB(room))
}
