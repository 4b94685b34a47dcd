// Package diskguard keeps a node alive on a volume that fills. Writes draw on a reserve,
// and the node stops taking entries before the last of that is gone. A leader also refuses
// sends that would take a quorum of the voters past the disk watermark. A Guard is safe
// for concurrent use.
package diskguard

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	period = 100 * time.Millisecond
	// No disk writes ampleBytes within freshFor.
	ampleBytes = 1 << 30
	freshFor   = 10 * time.Millisecond
	// amplification is the disk that a byte of an entry can take: in the Raft log, in
	// the commit log, and in the indexes.
	amplification = 3
	// These are the default sizes of a segment, in the commit log and the Raft log.
	usualSegmentBytes = 64 << 20
	usualJournalBytes = 16 << 20
)

// Config is what Open needs.
type Config struct {
	// Name is the node's, and Path its data folder's.
	Name, Path string
	Reserve    *disk.Reserve
	// Account, if set, is shared with the node's other replicas.
	Account *Account
	// Catalog says that the replica stores no messages.
	Catalog bool
	// SegmentBytes is the size of a log segment, if it is not the default.
	SegmentBytes int64
	// Usage, if set, stands in for the volume's figures, and no reserve is kept.
	Usage func() (used, available int64)

	Life              *lifecycle.State
	Logger, Throttled hclog.Logger
	Metrics           *metrics.Set
}

// Machine is the state machine whose writes fill the volume.
type Machine interface {
	Applied() uint64
	// DirtyBytes is what its next checkpoint will write.
	DirtyBytes() int64
}

// Guard watches the volume for one replica.
type Guard struct {
	config Config
	// reserve is nil if Config.Usage gives the figures.
	reserve *disk.Reserve
	// latest lets a heartbeat be answered without touching the file system.
	latest atomic.Pointer[Space]
	peers  reports
	// pending is the disk that the entries in the log will take once they are applied.
	pending atomic.Int64

	// wantedRoom and wantedFree are what the entries, and the snapshot, that were
	// last refused needed. They are 0 once something has been accepted.
	wantedRoom, wantedFree atomic.Int64
	waitedAt               atomic.Pointer[time.Time]
	sendsRefused           atomic.Bool
}

// Space is one measurement.
type Space struct {
	disk.Volume
	// Applied and dirty were read before the volume, so that no write is missed in between.
	Applied uint64
	dirty   int64
	// room is all that entries may still take, of the volume and of the reserve.
	room int64
	at   time.Time
	// others is the node's other replicas. Their pending bytes are not in room.
	others neighbours
}

// Open fills the reserve, as far as there is room.
func Open(config Config) (*Guard, error) {
	g := &Guard{config: config, reserve: nil}
	g.latest.Store(&Space{})
	if config.Usage == nil {
		g.reserve = config.Reserve
		if err := g.reserve.Open(g.awaitRoom); err != nil {
			return nil, fmt.Errorf("reserve disk space: %w", err)
		}
	}
	config.Account.add(g)
	g.refill()
	g.measure(0, 0)
	return g, nil
}

// Close leaves the reserve on disk, for the next start.
func (g *Guard) Close() error {
	g.config.Account.remove(g)
	if g.reserve == nil {
		return nil
	}
	return g.reserve.Close()
}

// Run keeps the reserve, the figures and the gauges current until the node stops. After
// each measurement it calls measured, so that a leader acts even when nothing is written.
// Unapplied gives the bytes of the entries that the log has and the machine lacks.
func (g *Guard) Run(machine Machine, unapplied func() int64, measured func()) {
	var warned bool
	lifecycle.Poll(g.config.Life.Context(), period, func() bool {
		g.refill()
		g.pending.Store((amplification - 1) * unapplied())
		space := g.Measure(machine)
		pressure := g.Report().Pressure
		out := pressure == peerpb.Pressure_PRESSURE_OUT_OF_ROOM
		switch {
		case out && !warned:
			g.config.Logger.Warn("this node is out of disk space, and falls behind until there is room", "folder", g.config.Path)
			warned = true
		case warned && pressure == peerpb.Pressure_PRESSURE_UNSPECIFIED:
			g.config.Logger.Info("this node has disk space again")
			warned = false
		}
		measured()
		g.config.Metrics.DiskUsed.Set(usedRatio(space.Used, space.Available))
		g.config.Metrics.DiskOutOfRoom.Set(metrics.OneIf(out))
		g.config.Metrics.SendsRefused.Set(metrics.OneIf(g.SendsRefused()))
		return false
	})
}

func (g *Guard) refill() {
	if g.reserve == nil {
		return
	}
	if err := g.reserve.Refill(); err != nil {
		g.config.Throttled.Error("cannot reserve disk space", "error", err)
	}
}

// Measure asks the file system.
func (g *Guard) Measure(machine Machine) *Space {
	return g.measure(machine.Applied(), machine.DirtyBytes())
}

// Recent is Measure for each entry. It reuses a fresh measurement of a volume that is far from full.
func (g *Guard) Recent(machine Machine) *Space {
	if space := g.latest.Load(); g.reserve != nil && space.Available >= ampleBytes && time.Since(space.at) < freshFor {
		return space
	}
	return g.Measure(machine)
}

func (g *Guard) measure(applied uint64, dirty int64) *Space {
	others := g.config.Account.beside(g)
	volume, reserved, err := g.volume()
	if err != nil {
		g.config.Throttled.Error("cannot measure the free disk space", "error", err)
	}
	if volume.Capacity() <= 0 {
		// A file system that gives no figures is no reason to refuse anything.
		volume = disk.Volume{Available: 1 << 50}
	}
	space := &Space{
		Volume: volume, Applied: applied, dirty: dirty, others: others, at: time.Now(),
		room: volume.Available + reserved - disk.Floor(volume) - others.pending,
	}
	g.latest.Store(space)
	return space
}

func (g *Guard) volume() (volume disk.Volume, reserved int64, err error) {
	if g.reserve != nil {
		return g.reserve.Measure()
	}
	volume.Used, volume.Available = g.config.Usage()
	return volume, disk.ReserveFor(volume), nil
}

// Share lowers a size in bytes to what a small or nearly full volume can afford.
func (g *Guard) Share(wanted int64) int64 { return g.latest.Load().share(wanted) }

func (s *Space) share(wanted int64) int64 { return s.ShareAmong(1+s.others.replicas, wanted) }

// Report is the last measurement, as a node tells its leader.
func (g *Guard) Report() *peerpb.Disk {
	space, segment := g.latest.Load(), g.config.SegmentBytes
	if segment <= 0 {
		segment = usualSegmentBytes
	}
	segments := space.share(segment) + space.share(min(segment, usualJournalBytes))
	report := &peerpb.Disk{
		Used: space.Used, Available: space.Available, Room: space.room, AppliedIndex: space.Applied,
		Owed: (1+space.others.shards)*segments + space.dirty + space.others.dirty, Neighbours: uint32(space.others.shards),
	}
	wantedFree := g.wantedFree.Load()
	switch {
	case space.room <= g.wantedRoom.Load() || wantedFree > 0 && space.Available < wantedFree || g.Waiting():
		report.Pressure = peerpb.Pressure_PRESSURE_OUT_OF_ROOM
	case space.Available < disk.Floor(space.Volume):
		report.Pressure = peerpb.Pressure_PRESSURE_CRAMPED
	}
	return report
}

// Full reports whether the volume is under pressure, or at a watermark.
func (g *Guard) Full(watermarkPercent uint32) bool {
	report := g.Report()
	return report.Pressure != peerpb.Pressure_PRESSURE_UNSPECIFIED || belowWatermark(report, watermarkPercent) <= 0
}

// Room is how many more bytes the volume takes before it is Full.
func (g *Guard) Room(watermarkPercent uint32) uint64 {
	if g.Full(watermarkPercent) {
		return 0
	}
	return uint64(max(0, belowWatermark(g.Report(), watermarkPercent)))
}

// belowWatermark is how many more bytes a volume takes before it reaches the watermark.
func belowWatermark(report *peerpb.Disk, percent uint32) int64 {
	return (report.Used+report.Available)/100*int64(percent) - report.Used - report.Owed
}

// awaitRoom blocks a write that has found the disk full and the reserve spent.
func (g *Guard) awaitRoom(cause error) (again bool) {
	life := g.config.Life
	if life.Stopping() {
		life.Fail(cause)
	}
	if life.Failed() != nil {
		return false
	}
	if !g.Waiting() {
		g.config.Logger.Warn("the disk is full and the reserve is spent; waiting for room", "error", cause)
	}
	g.waitedAt.Store(new(time.Now()))
	time.Sleep(period)
	return true
}

// Waiting reports whether a write is blocked until there is room.
func (g *Guard) Waiting() bool {
	at := g.waitedAt.Load()
	return at != nil && time.Since(*at) < 10*period
}

func usedRatio(used, available int64) float64 {
	return min(float64(used)/float64(used+available), 1)
}

// MiB formats a size for an error about disk space.
func MiB(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(max(bytes, 0))/(1<<20)) }
