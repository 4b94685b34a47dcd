package commitlog

import (
	"errors"
	"fmt"
	"testing"
)

// benchLog is a log that is replaced now and then, so that a benchmark takes little disk.
type benchLog struct {
	*Log
	b   *testing.B
	dir string
}

func newBenchLog(b *testing.B, payloadBytes int) *benchLog {
	l := &benchLog{b: b, dir: b.TempDir()}
	l.reopen()
	b.Cleanup(func() { l.must(l.Close()) })
	b.ReportAllocs()
	b.SetBytes(int64(payloadBytes))
	return l
}

func (l *benchLog) must(err error) {
	if err != nil {
		l.b.Fatal(err)
	}
}

// reopen starts empty, since Open cuts all that is not listed as synced.
func (l *benchLog) reopen() {
	var err error
	if l.Log != nil {
		l.must(l.Close())
	}
	l.Log, err = Open(Config{Dir: l.dir})
	l.must(err)
}

func benchSizes(b *testing.B, run func(b *testing.B, payload []byte)) {
	for _, size := range []int{128, 1 << 10, 64 << 10} {
		b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) { run(b, make([]byte, size)) })
	}
}

// BenchmarkAppend reports the cost of one record, with no sync.
func BenchmarkAppend(b *testing.B) {
	benchSizes(b, func(b *testing.B, payload []byte) {
		l := newBenchLog(b, len(payload))
		for b.Loop() {
			_, err := l.Append(payload)
			if l.must(err); l.End() > 256<<20 {
				b.StopTimer()
				l.reopen()
				b.StartTimer()
			}
		}
	})
}

// BenchmarkRead reports the cost of reading and checking one record, in log order.
func BenchmarkRead(b *testing.B) {
	benchSizes(b, func(b *testing.B, payload []byte) {
		l := newBenchLog(b, len(payload))
		for l.End() < 16<<20 {
			_, err := l.Append(payload)
			l.must(err)
		}
		size := uint64(RecordBytes(len(payload)))
		buffer := make([]byte, size)
		for position := uint64(0); b.Loop(); position = (position + size) % l.End() {
			_, err := l.Read(position, buffer)
			l.must(err)
		}
	})
}

// BenchmarkJournalAppend reports the cost of one durable append, which is mostly its fsync.
func BenchmarkJournalAppend(b *testing.B) {
	benchSizes(b, func(b *testing.B, payload []byte) {
		config := JournalConfig{Dir: b.TempDir()}
		if err := CreateJournal(config); err != nil {
			b.Fatal(err)
		}
		journal, err := OpenJournal(config, func(uint64, []byte) error { return nil })
		if err != nil {
			b.Fatal(err)
		}
		b.ReportAllocs()
		b.SetBytes(int64(len(payload)))
		for err == nil && b.Loop() {
			var positions []uint64
			if positions, err = journal.Append(Parts{Body: payload}); err == nil {
				err = journal.DeleteBefore(positions[0])
			}
		}
		if err := errors.Join(err, journal.Close()); err != nil {
			b.Fatal(err)
		}
	})
}
