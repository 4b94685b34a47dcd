package cluster

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

//go:fix inline
type Peer = rpc.Peer

//go:fix inline
type Transport = rpc.Transport

//go:fix inline
type Standby = PiggybackLease

//go:fix inline
func (s *Shard) StandBy(topicID uint64, lease *statepb.Command) *PiggybackLease {
	return s.Piggyback(topicID, lease)
}

//go:fix inline
type Inspection = repair.Inspection

//go:fix inline
type Damage = repair.Damage

//go:fix inline
type RestoreConfig = backup.RestoreConfig

//go:fix inline
type Restored = backup.Restored

//go:fix inline
func NeedsRepair(err error) bool { return repair.Needed(err) }

//go:fix inline
func HasDiverged(err error) bool { return repair.IsDiverged(err) }

//go:fix inline
func Inspect(ctx context.Context, dir *datadir.Dir, now time.Time, progress func(done, total int64)) (repair.Inspection, error) {
	return repair.Inspect(ctx, dir, now, progress)
}

//go:fix inline
func Restore(config backup.RestoreConfig) (backup.Restored, error) { return backup.Restore(config) }

//go:fix inline
func CheckBackup(from *archive.Reader) error { return backup.Check(from) }

//go:fix inline
func PlanRestore(from *archive.Reader, now time.Time) (fsm.Summary, error) {
	return backup.PlanRestore(from, now)
}
