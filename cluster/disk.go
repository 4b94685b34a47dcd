package cluster

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	store "github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	diskPeriod = 100 * time.Millisecond
	// diskCost is the disk that a byte of an entry can take: in the Raft log, in
	// the commit log, and in the indexes.
	diskCost = 3
	// These are the default sizes of a segment, in the commit log and the Raft log.
	usualSegmentBytes = 64 << 20
	usualJournalBytes = 16 << 20
)

// disk keeps the node alive on a volume that fills. Writes draw on a reserve, and
// the node stops taking entries before the last of it is gone.
type disk struct {
	node *Node
	// reserve is nil if Tuning gives the figures.
	reserve *store.Reserve
	// latest lets a heartbeat be answered without touching the file system.
	latest atomic.Pointer[diskSpace]
	peers  diskReports

	// wantedRoom and wantedFree are what the entries, and the snapshot, that were
	// last refused needed. They are 0 once something has been accepted.
	wantedRoom, wantedFree atomic.Int64
	waitedAt               atomic.Pointer[time.Time]
	sendsRefused           atomic.Bool
}

// diskSpace is one measurement.
type diskSpace struct {
	store.Volume
	// room is all that entries may still take, of the volume and of the reserve.
	room int64
	// applied and dirty were read first, so that nothing is missed in between.
	applied uint64
	dirty   int64
}

func openDisk(n *Node) (d *disk, err error) {
	d = &disk{node: n}
	d.latest.Store(&diskSpace{})
	if n.tuning.DiskUsage == nil {
		d.reserve = n.dir.Reserve()
		if err := d.reserve.Open(d.awaitRoom); err != nil {
			return nil, fmt.Errorf("reserve disk space: %w", err)
		}
	}
	d.refill()
	d.measureAt(0, 0)
	return d, nil
}

func (d *disk) close() error {
	if d.reserve == nil {
		return nil
	}
	return d.reserve.Close()
}

func (d *disk) refill() {
	if d.reserve == nil {
		return
	}
	if err := d.reserve.Refill(); err != nil {
		d.node.complaints.Error("cannot reserve disk space", "error", err)
	}
}

func (d *disk) measure() *diskSpace {
	return d.measureAt(d.node.machine.applied(), d.node.fsm.DirtyBytes())
}

func (d *disk) measureAt(applied uint64, dirty int64) *diskSpace {
	volume, reserved, err := d.volume()
	if err != nil {
		d.node.complaints.Error("cannot measure the free disk space", "error", err)
	}
	if volume.Capacity() <= 0 {
		// A file system that gives no figures is no reason to refuse anything.
		volume = store.Volume{Available: 1 << 50}
	}
	space := &diskSpace{volume, volume.Available + reserved - store.Floor(volume), applied, dirty}
	d.latest.Store(space)
	return space
}

func (d *disk) volume() (volume store.Volume, reserved int64, err error) {
	if d.reserve != nil {
		return d.reserve.Measure()
	}
	volume.Used, volume.Available = d.node.tuning.DiskUsage()
	return volume, store.ReserveFor(volume), nil
}

func (d *disk) share(wanted int64) int64 { return d.latest.Load().Share(wanted) }

func (d *disk) report() *peerpb.Disk {
	space, segment := d.latest.Load(), d.node.tuning.SegmentBytes
	if segment <= 0 {
		segment = usualSegmentBytes
	}
	report := &peerpb.Disk{
		Used: space.Used, Available: space.Available, Room: space.room,
		AppliedIndex: space.applied, Owed: space.Share(segment) + space.Share(min(segment, usualJournalBytes)) + space.dirty,
	}
	wantedFree := d.wantedFree.Load()
	switch {
	case space.room <= d.wantedRoom.Load() || wantedFree > 0 && space.Available < wantedFree || d.waiting():
		report.Pressure = peerpb.Pressure_PRESSURE_OUT_OF_ROOM
	case space.Available < store.Floor(space.Volume):
		report.Pressure = peerpb.Pressure_PRESSURE_CRAMPED
	}
	return report
}

// admitEntries refuses entries that the node might be unable to apply.
func (d *disk) admitEntries(entries []*raft.Log, committed uint64) error {
	if len(entries) == 0 {
		return nil
	}
	space := d.measure()
	// What is committed is in the Raft log already, and has the rest to go.
	needed := (diskCost - 1) * d.node.store.Log.Bytes(space.applied, committed)
	for _, entry := range entries {
		needed += diskCost * raftstore.Weight(entry)
	}
	if needed >= space.room {
		d.wantedRoom.Store(needed)
		return d.errNoRoom("entries", needed, space.room)
	}
	d.accepted()
	return nil
}

// admitFiles refuses a snapshot whose files would not fit beside the reserve.
func (d *disk) admitFiles(files []fsm.File) error {
	if len(files) == 0 {
		return nil
	}
	var needed int64
	for _, file := range files {
		needed += file.Length - file.Staged
	}
	if space := d.measure(); needed > space.Available {
		d.wantedFree.Store(needed)
		return d.errNoRoom("a snapshot", needed, space.Available)
	}
	d.accepted()
	return nil
}

func (d *disk) accepted() {
	d.wantedRoom.Store(0)
	d.wantedFree.Store(0)
}

func (d *disk) errNoRoom(what string, needed, room int64) error {
	return fault.New(apipb.Code_DISK_FULL, "node %q needs %s of disk for %s, and has %s; free space on its volume",
		d.node.self.Name, mebibytes(needed), what, mebibytes(room))
}

// awaitRoom holds a write that has found the disk full and the reserve spent.
func (d *disk) awaitRoom(cause error) (again bool) {
	if d.node.leaving.Load() {
		d.node.fail(cause)
	}
	if d.node.failed() != nil {
		return false
	}
	if !d.waiting() {
		d.node.logger.Warn("the disk is full and the reserve is spent; waiting for room", "error", cause)
	}
	d.waitedAt.Store(new(time.Now()))
	time.Sleep(diskPeriod)
	return true
}

func (d *disk) waiting() bool {
	at := d.waitedAt.Load()
	return at != nil && time.Since(*at) < 10*diskPeriod
}

// tendDisk keeps the reserve, the figures and the gauges current, and has a leader
// act on them even when nothing is being written.
func (n *Node) tendDisk() {
	var said bool
	poll(n.ctx, diskPeriod, func() bool {
		n.disk.refill()
		space := n.disk.measure()
		pressure := n.disk.report().Pressure
		out := pressure == peerpb.Pressure_PRESSURE_OUT_OF_ROOM
		switch {
		case out && !said:
			n.logger.Warn("this node is out of disk space, and falls behind until there is room", "folder", n.dir.Path())
			said = true
		case said && pressure == peerpb.Pressure_PRESSURE_UNSPECIFIED:
			n.logger.Info("this node has disk space again")
			said = false
		}
		if leading, err := n.serving(); err == nil {
			leading.tendDisks()
		}
		n.metrics.DiskUsed.Set(usedRatio(space.Used, space.Available))
		n.metrics.DiskOutOfRoom.Set(oneIf(out))
		n.metrics.SendsRefused.Set(oneIf(n.disk.sendsRefused.Load()))
		return false
	})
}

func usedRatio(used, available int64) float64 {
	return min(float64(used)/float64(used+available), 1)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(max(bytes, 0))/(1<<20)) }
