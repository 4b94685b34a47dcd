package broker

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAClientsFirstRouteQueryCountsAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table arrivals
		for began := time.Now(); time.Since(began) < 3*arrivalTTL; time.Sleep(30 * time.Second) {
			if table.isNew("me") {
				table.add("me", moments{0: {Clock: time.Since(began).Milliseconds()}})
			}
			if since := table.since("me")[0]; since.GetClock() != 0 || (since != nil) != (time.Since(began) < arrivalTTL) {
				t.Fatalf("after %v the client arrived at %v", time.Since(began), since)
			}
		}
		for i := range 2 * maxArrivals {
			if id := strconv.Itoa(i); table.isNew(id) {
				table.add(id, moments{0: {}})
			}
		}
		if len(table.recent) > maxArrivals {
			t.Errorf("the table has %d clients", len(table.recent))
		}
	})
}
