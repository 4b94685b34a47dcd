package commitlog

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

// residentIn sums the mapped-in pages of the files in a folder.
func residentIn(t *testing.T, dir string) (total int) {
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	for _, mapping := range strings.Split(string(maps), dir)[1:] {
		_, rest, _ := strings.Cut(mapping, "Rss:")
		var kibibytes int
		if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
			t.Fatal(err)
		}
		total += kibibytes << 10
	}
	return total
}

func TestOnlyALittleOfTheLogStaysMappedIn(t *testing.T) {
	// The system may map 2 MiB around a page that is touched.
	const records, recordBytes, limit, most = 400, 100_000, 1 << 20, 8 << 20
	dir := t.TempDir()
	log, err := Open(Config{Dir: dir, SegmentBytes: 16 << 20, ResidentBytes: limit})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	var positions []uint64
	for i := range records {
		position, err := log.Append(bytes.Repeat([]byte{byte(i)}, recordBytes))
		if err != nil {
			t.Fatal(err)
		}
		positions = append(positions, position)
	}
	if resident := residentIn(t, dir); resident > most {
		t.Errorf("writing left %d bytes", resident)
	}
	// Nothing was synced, so this also shows that unmapping loses no write.
	for i, position := range positions {
		payload, err := log.Read(position, nil)
		if err != nil || !bytes.Equal(payload, bytes.Repeat([]byte{byte(i)}, recordBytes)) || log.Header(position).Length != recordBytes {
			t.Fatalf("record %d has %d bytes, claims %d, and gave %v", i, len(payload), log.Header(position).Length, err)
		}
	}
	if resident := residentIn(t, dir); resident > most {
		t.Errorf("reading left %d bytes", resident)
	}
}
