package compact

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const segmentBytes = 8 << 20

// newPicker has three full segments, which the last checkpoint holds, and no garbage.
func newPicker(packed bool) (p *Picker, extents []commitlog.Extent, saved map[string]*statepb.Manifest_File) {
	p, saved = &Picker{}, make(map[string]*statepb.Manifest_File)
	for i := range uint64(3) {
		extent := commitlog.Extent{Name: fmt.Sprint(i), Length: segmentBytes, Start: i * segmentBytes, End: (i + 1) * segmentBytes, Packed: packed && i < 2}
		extents, saved[extent.Name] = append(extents, extent), &statepb.Manifest_File{Length: extent.Length}
	}
	p.Load(extents, saved, 0)
	return p, extents, saved
}

func TestWhatIsPicked(t *testing.T) {
	for name, c := range map[string]struct {
		segment   int
		garbage   *statepb.Garbage
		dedupFrom uint64
		want      bool
	}{
		"half dead":                       {1, &statepb.Garbage{DeadBytes: segmentBytes / 2}, 0, true},
		"less than half dead":             {1, &statepb.Garbage{DeadBytes: segmentBytes/2 - 1}, 0, false},
		"the newest segment":              {2, &statepb.Garbage{DeadBytes: segmentBytes}, 0, false},
		"stubs inside the dedup window":   {0, &statepb.Garbage{StubBytes: segmentBytes}, segmentBytes - 1, false},
		"stubs that have left the window": {0, &statepb.Garbage{StubBytes: segmentBytes}, segmentBytes, true},
	} {
		p, extents, saved := newPicker(false)
		p.garbage[extents[c.segment].Start] = c.garbage
		if job, _ := p.Pick(extents, saved, c.dedupFrom); (job != nil) != c.want || c.want && job.chosen != extents[c.segment] {
			t.Errorf("%s: the job is %+v", name, job)
		}
	}
}

func TestAPackIsPickedAtAnEighthOnceItsGarbageStopsGrowing(t *testing.T) {
	p, extents, saved := newPicker(true)
	p.Garbage(0).DeadBytes = segmentBytes / 8
	first, _ := p.Pick(extents, saved, 0)
	if second, _ := p.Pick(extents, saved, 0); first != nil || second == nil {
		t.Fatalf("the jobs are %+v and %+v", first, second)
	}
}

func TestASegmentThatNoCheckpointHoldsAsksForOne(t *testing.T) {
	p, extents, saved := newPicker(false)
	p.Garbage(0).DeadBytes = segmentBytes
	saved["0"].Length--
	if job, wantsCheckpoint := p.Pick(extents, saved, 0); job != nil || !wantsCheckpoint {
		t.Fatalf("the job is %+v, and a checkpoint is wanted: %t", job, wantsCheckpoint)
	}
}

func TestAFailedSegmentDoesNotHoldUpTheRest(t *testing.T) {
	p, extents, saved := newPicker(false)
	p.AddUnplaced(segmentBytes)
	failed, _ := p.Pick(extents, saved, 0)
	p.Finish(failed, errors.New("unreadable"))
	if next, _ := p.Pick(extents, saved, 0); failed.chosen != extents[0] || next == nil || next.chosen != extents[1] {
		t.Fatalf("after %+v comes %+v", failed, next)
	}
}
