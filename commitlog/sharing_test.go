package commitlog

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/disk"
)

func TestALogThatSharesItsFolderStartsSmallAndDoubles(t *testing.T) {
	dir := t.TempDir()
	reserve := disk.NewReserve(filepath.Join(dir, "reserve"))
	for _, sibling := range []*disk.Reserve{reserve, reserve.Sibling()} {
		if err := sibling.Open(func(error) bool { return false }); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = sibling.Close() }()
	}
	log, err := Open(Config{Dir: filepath.Join(dir, "log"), SegmentBytes: 4 << 20, Reserve: reserve})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	var mebibytes []int
	for len(log.segments) < 5 {
		if _, err := log.Append(make([]byte, 4<<10)); err != nil {
			t.Fatal(err)
		}
		if len(log.segments) > len(mebibytes) {
			mebibytes = append(mebibytes, (len(log.segments[len(mebibytes)].mapping)+1<<19)>>20)
		}
	}
	if !slices.Equal(mebibytes, []int{1, 1, 2, 4, 4}) {
		t.Fatalf("the segments have %v MiB", mebibytes)
	}
}
