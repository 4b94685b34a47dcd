package fsm

import (
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func TestAReplicaReadsOnlyTheRecordsThatItsLeaderHas(t *testing.T) {
	filled := func(tags ...string) *rig {
		r := newRig(t, 4096)
		for i, tag := range tags {
			r.do(produce("t", &apipb.Message{Id: string(rune('a' + i)), Tag: tag}))
		}
		return r
	}
	leader := filled("one", "two")
	result := leader.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: 2}}})
	checksums := leader.Query().Batch(result.TopicId, result.Leased).Checksums()
	read := func(r *rig) []*apipb.Delivery {
		return r.Query().Batch(0, result.Leased).ReadIdentical(checksums, "t", 3)
	}

	same := read(filled("one", "two"))
	if len(same) != 2 || string(same[0].Message.Body) != bodyOf("a") || string(same[1].Message.Body) != bodyOf("b") || same[1].Topic != "t" || same[1].Placement.Queue != 3 {
		t.Errorf("a replica with the same history read %v", same)
	}
	for name, r := range map[string]*rig{"diverged": filled("one", "TWO"), "behind": filled("one")} {
		if got := read(r); got != nil || r.logged.count("cannot read") > 0 {
			t.Errorf("the replica that is %s read %v, and logged:\n%s", name, got, r.logged.text.String())
		}
	}
}
