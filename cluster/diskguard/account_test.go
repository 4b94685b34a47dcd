package diskguard

import (
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// replicasOn opens the guards of some shards, and of the catalog, on one volume.
func replicasOn(t *testing.T, v *volume, shards int) (guards []*Guard, account *Account) {
	account = &Account{}
	for i := range shards + 1 {
		guard, err := Open(Config{
			Name: "a", SegmentBytes: mib, Usage: func() (used, available int64) { return v.used, 1000*mib - v.used },
			Account: account, Catalog: i == shards, Logger: hclog.NewNullLogger(), Throttled: hclog.NewNullLogger(),
		})
		testkit.Must(t, err)
		guards = append(guards, guard)
	}
	return guards[:shards], account
}

func TestTwoReplicasNeverTakeTheSameRoom(t *testing.T) {
	v := &volume{900 * mib}
	guards, account := replicasOn(t, v, 2)
	most := (guards[0].Measure(v).room - 1) / amplification
	testkit.Must(t, guards[0].AdmitEntries(guards[0].Measure(v), 0, most))
	testkit.WantFault(t, guards[1].AdmitEntries(guards[1].Measure(v), 0, mib), apipb.Code_DISK_FULL, `node "a" needs`)

	before := account.Shards()
	testkit.Must(t, guards[0].Close())
	testkit.Must(t, guards[1].AdmitEntries(guards[1].Measure(v), 0, most))
	if before != 2 || account.Shards() != 1 {
		t.Fatalf("the account counted %d shards, and then %d", before, account.Shards())
	}
}

func TestTheLeadersOfAllShardsTogetherStayBelowTheWatermark(t *testing.T) {
	v := &volume{700 * mib}
	guards, _ := replicasOn(t, v, 4)
	alone := quorumOf(0)
	alone.Voters = []string{"a"}
	var admitted int64
	for _, guard := range guards {
		guard.Measure(v)
		for size := int64(mib); guard.Survey(alone).AdmitSend(size) == nil; size += mib {
			admitted += amplification * mib
		}
	}
	if admitted > 100*mib || admitted < 75*mib {
		t.Fatalf("with 100 MiB below the watermark, the shards would write %s", MiB(admitted))
	}
}
