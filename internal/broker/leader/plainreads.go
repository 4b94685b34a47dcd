package leader

import (
	"time"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const plainReadsPeriod = time.Second

// countPlainReads replicates how many messages were read without leases, so that every node has the same
// count of deliveries. A count whose command fails is dropped, since it may have been applied.
func (r *queueReader) countPlainReads() {
	for r.sleep(plainReadsPeriod, nil) {
		if messages := r.plainReads.Swap(0); messages > 0 {
			r.proposeOwn(&statepb.Command{Kind: &statepb.Command_CountReads{CountReads: &statepb.CountReads{Messages: messages}}})
		}
	}
}
