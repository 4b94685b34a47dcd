package disk

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// smallestShare keeps files and checkpoints from getting so small that their number becomes
// the problem.
const smallestShare = 1 << 20

// Volume is how full a file system is, as df counts it. Blocks that it keeps for
// root, or that a quota hides, are in neither figure.
type Volume struct {
	Used, Available int64
}

// MeasureVolume measures the file system that holds a path.
func MeasureVolume(path string) (Volume, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Volume{}, fmt.Errorf("measure the disk of %s: %w", path, err)
	}
	block := uint64(stat.Bsize)
	return Volume{Used: int64((stat.Blocks - stat.Bfree) * block), Available: int64(stat.Bavail * block)}, nil
}

// Capacity is what Used can reach.
func (v Volume) Capacity() int64 { return v.Used + v.Available }

// Share lowers a working size, such as a segment's, to what the volume can spare.
func (v Volume) Share(wanted int64) int64 { return v.ShareAmong(1, wanted) }

// ShareAmong is Share for one of several replicas.
func (v Volume) ShareAmong(replicas, wanted int64) int64 {
	return min(wanted, max(min(v.Capacity()/32, v.Available/8)/replicas, smallestShare))
}
