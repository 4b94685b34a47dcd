package commitlog

import (
	"errors"
	"testing"
)

func TestSkippedPositionsAreNeverUsed(t *testing.T) {
	l, config, records := filled(t)
	const gap = 1 << 48
	before := l.End()
	// The second finds an empty segment at the end.
	must(t, errors.Join(l.Skip(gap), l.Skip(gap), l.Sync()))
	config.Synced = l.Extents()
	must(t, l.Close())

	l = open(t, config)
	position := appendTo(t, l, "after the gap")
	if _, err := l.Read(before, nil); position != before+2*gap || !errors.Is(err, ErrRemoved) {
		t.Fatalf("the log ended at %d and goes on at %d; a read in between gave %v", before, position, err)
	}
	records[position] = "after the gap"
	wantRecords(t, l, records)
	_, err := l.Pack(0, position, func(_ uint64, payload []byte) ([]byte, error) { return payload, nil })
	must(t, err)
	wantRecords(t, l, records)
}
