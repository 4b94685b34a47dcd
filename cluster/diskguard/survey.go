package diskguard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// copyRoom is the most that one command copies, to dead-letter, redrive or commit.
	copyRoom = 12 << 20
	// resumeBytes, a full entry, must fit before sends count as resumed, so that a volume that
	// hovers at the watermark does not flood the log.
	resumeBytes = 1 << 20
)

// Quorum is what a leader knows of its voters, apart from their disks.
type Quorum struct {
	SelfID           string
	Voters           []string
	WatermarkPercent uint32
	// Timeout is the age at which a voter's report stops counting.
	Timeout time.Duration
	// LogBytesAfter weighs the entries that follow an index.
	LogBytesAfter func(index uint64) int64
	NameOf        func(id string) string
}

// Survey is the voters' disks at one moment, as their leader knows them.
type Survey struct {
	guard  *Guard
	quorum Quorum
	own    *peerpb.Disk
	heard  []voterDisk
	silent []string
}

type voterDisk struct {
	*peerpb.Disk
	id string
	// budget is how many more bytes of entries keep the voter below the watermark.
	budget int64
}

// Survey uses this node's last measurement, and each other voter's last report.
func (g *Guard) Survey(quorum Quorum) Survey {
	survey := Survey{guard: g, quorum: quorum, own: g.Report()}
	for _, id := range quorum.Voters {
		voter := voterDisk{Disk: survey.own, id: id}
		if id != quorum.SelfID {
			last := g.peers.get(id)
			if last.Disk == nil || time.Since(last.at) > quorum.Timeout {
				survey.silent = append(survey.silent, id)
				continue
			}
			voter.Disk = last.Disk
		}
		if voter.Pressure == peerpb.Pressure_PRESSURE_UNSPECIFIED {
			// A report does not include the entries that the voter had yet to apply.
			// Other shards' leaders see the same space, so each takes only its part before it hears again.
			part := belowWatermark(voter.Disk, quorum.WatermarkPercent) / (1 + int64(voter.Neighbours))
			voter.budget = part/amplification - quorum.LogBytesAfter(voter.AppliedIndex)
		}
		survey.heard = append(survey.heard, voter)
	}
	return survey
}

func (s Survey) count(holds func(voterDisk) bool) (count int) {
	for _, voter := range s.heard {
		if holds(voter) {
			count++
		}
	}
	return count
}

func (s Survey) isQuorum(count int) bool { return count > (len(s.heard)+len(s.silent))/2 }

// enough reports whether a quorum is able. A silent voter is not, or a full one would have
// to write in its place. Silence alone is left for Raft to deal with.
func (s Survey) enough(able func(voterDisk) bool) bool {
	count := s.count(able)
	return s.isQuorum(count) || count == len(s.heard)
}

func (s Survey) fits(bytes int64) bool {
	return s.enough(func(voter voterDisk) bool { return voter.budget >= bytes })
}

// FreeBytes is how many more bytes of entries the fullest voter that answers may take.
func (s Survey) FreeBytes() uint64 {
	if len(s.heard) == 0 {
		return 0
	}
	return uint64(max(0, slices.MinFunc(s.heard, func(a, b voterDisk) int { return cmp.Compare(a.budget, b.budget) }).budget))
}

// Settled reports whether hearing from more voters could not let more sends in.
func (s Survey) Settled() bool { return len(s.silent) == 0 || s.fits(resumeBytes) }

// AdmitSend says whether some more bytes of entries may go out, with a send among them.
func (s Survey) AdmitSend(bytes int64) error {
	if !s.fits(bytes) {
		err := s.errFull(bytes)
		// A send that is merely large says nothing about the others.
		if !s.fits(resumeBytes) && !s.guard.sendsRefused.Swap(true) {
			s.guard.config.Logger.Warn("refusing sends", "reason", err)
		}
		return err
	}
	if s.own.Pressure != peerpb.Pressure_PRESSURE_UNSPECIFIED {
		return fault.New(apipb.Code_NOT_LEADER, "node %q is short of disk space and is handing over; nothing was done", s.guard.config.Name)
	}
	return nil
}

func (s Survey) errFull(bytes int64) error {
	var states []string
	for _, voter := range s.heard {
		if voter.budget < bytes {
			states = append(states, fmt.Sprintf("%s is %.1f%% full with %s free",
				s.quorum.NameOf(voter.id), 100*usedRatio(voter.Used, voter.Available), MiB(voter.Available)))
		}
	}
	for _, id := range s.silent {
		states = append(states, s.quorum.NameOf(id)+" does not answer")
	}
	slices.Sort(states)
	return fault.New(apipb.Code_DISK_FULL,
		"no majority of the nodes can store this and stay below disk-watermark, which is %d%%: %s; "+
			"free or add disk space, delete topics or shorten their retention, or raise it with `ferry cluster set disk-watermark=...`, and sends resume by themselves",
		s.quorum.WatermarkPercent, strings.Join(states, ", "))
}

// AdmitCopies keeps copies of messages from using up the reserve, which would
// stop the acks and deletes that free space.
func (s Survey) AdmitCopies() error {
	able := func(voter voterDisk) bool { return voter.Room >= min(copyRoom, (voter.Used+voter.Available)/16) }
	if able(voterDisk{Disk: s.own}) && s.enough(able) {
		return nil
	}
	s.guard.config.Throttled.Error("dead letters, redrives and commits wait for disk space")
	return fault.New(apipb.Code_OVERLOADED, "too few nodes have %s to copy messages into; free disk space", MiB(copyRoom))
}

// UpdateSendsRefused starts or ends the refusal of sends, by whether one of smallestBytes fits.
func (s Survey) UpdateSendsRefused(smallestBytes int64) {
	_ = s.AdmitSend(smallestBytes) // It notes and logs a first refusal.
	if s.fits(resumeBytes) && s.guard.sendsRefused.Swap(false) {
		s.guard.config.Logger.Info("accepting sends again")
	}
}

// BetterLeader returns the voter with the most room, if a quorum is under less pressure
// than the leader.
func (s Survey) BetterLeader() (id string, found bool) {
	if !s.isQuorum(s.count(func(voter voterDisk) bool { return voter.Pressure < s.own.Pressure })) {
		return "", false
	}
	return slices.MinFunc(s.heard, func(a, b voterDisk) int {
		return cmp.Or(cmp.Compare(a.Pressure, b.Pressure), cmp.Compare(b.Room, a.Room))
	}).id, true
}
