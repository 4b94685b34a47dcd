package replica

import (
	"github.com/ferrymq/ferry/cluster/diskguard"
)

// Class says what a command needs of the voters' disks.
type Class uint8

const (
	// Ordinary commands are admitted on a full disk, since they are what frees space.
	Ordinary Class = iota
	// Send commands bring new data. They are refused at the disk watermark.
	Send
	// Copy commands copy stored data. They are refused only when the reserve runs low.
	Copy
)

// diskAdmission is a leader's view of its voters' disks.
type diskAdmission struct {
	*core
	running          *instance
	watermarkPercent func() uint32
}

func (a diskAdmission) survey() diskguard.Survey {
	a.disk.Recent(a.machine)
	_, last := a.store.Log.Bounds()
	return a.disk.Survey(diskguard.Quorum{
		SelfID: a.self.Id, Voters: a.running.configuration().Voters().IDs(), WatermarkPercent: a.watermarkPercent(), Timeout: a.timeouts.RPC(),
		LogBytesAfter: func(index uint64) int64 { return a.store.Log.Bytes(index, last) },
		NameOf:        a.peers.NameOf,
	})
}

// admitEarly refuses without queueing, since on full disks the queue may not move.
func (a diskAdmission) admitEarly(p Proposal) error {
	switch {
	case p.Class == Send && a.disk.SendsRefused():
		return a.survey().AdmitSend(int64(len(p.Command)) + requestOverhead)
	case p.Class == Copy:
		return a.survey().AdmitCopies()
	}
	return nil
}
