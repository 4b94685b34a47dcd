package leader

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"
)

func TestBackgroundWorkYieldsOnlyToAnActiveForeground(t *testing.T) {
	const perMessage, most = 20 * time.Microsecond, 1000
	for name, c := range map[string]struct {
		replication time.Duration
		active      bool
		fed         uint64
		limit       uint32
		pause       time.Duration
	}{
		"idle":                     {replication: time.Millisecond},
		"near peers":               {time.Millisecond, true, 0, 200, 20 * time.Millisecond},
		"distant peers":            {40 * time.Millisecond, true, 0, 0, 100 * time.Millisecond},
		"fed slowly":               {time.Millisecond, true, 300, 500, 20 * time.Millisecond},
		"fed as fast as it can go": {time.Millisecond, true, most, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newForeground(nil)
			p := &pacer{foreground: f, least: 50, most: most, feed: &f.sent}
			var limit uint32
			var pause time.Duration
			for range 10 {
				if c.active {
					f.note(time.Since(f.began) - c.replication)
					f.sent.Add(c.fed)
				}
				p.run(func(given uint32) uint32 {
					limit = given
					time.Sleep(c.replication + time.Duration(cmp.Or(given, most))*perMessage)
					return cmp.Or(given, most)
				})
				began := time.Now()
				p.await(t.Context())
				pause = time.Since(began)
			}
			if limit != c.limit || pause != c.pause {
				t.Errorf("%s: commands of %d messages and pauses of %v, want %d and %v", name, limit, pause, c.limit, c.pause)
			}
		})
	}
}
