package clients

import "time"

// release has the traits of a library from one version on.
type release struct {
	since  string
	traits *Traits
}

// step changes the traits from one version on.
type step struct {
	since  string
	change func(*Traits)
}

// table lists each language's releases, oldest first. A newer version gets the traits of the last.
var table = map[Language][]release{
	// Java labels a list that begins with a host name as IPv6, but still resolves the names.
	Java: history(
		Traits{Route: List, AccessList: AnyHosts, LargeFrames: true, HidesRefusedSettings: true, CallsWithin: time.Second},
		step{"v5.0.3", func(t *Traits) { t.FIFO = KeepsOrder }},
		step{"v5.1.0", func(t *Traits) { t.KnowsLite, t.IdlesIfAssignedEarly = true, true }},
		step{"v5.2.0", func(t *Traits) { t.KnowsPriority = true }},
	),
	// 5.1.2 and 5.1.3 report their version as 5.0.1-rc1. 5.1.2 dials each address of a
	// route, and blocks its other calls while it dials a dead address.
	Go: history(
		Traits{
			AccessList: IPsOnly, KnowsLite: true, KnowsPriority: true, HidesRefusedSettings: true,
			Reopens: OnRefusedHeartbeat, AnswersAtEachAddress: true, CallsWithin: 10 * time.Second, FIFO: OvertakesRetries,
		},
		step{"v5.1.4", func(t *Traits) {
			t.Route, t.LargeFrames, t.Reopens = List, true, ByItself
			t.HidesRefusedSettings, t.HangsOnRefusedSettings = false, true
		}},
	),
	Python: history(
		Traits{
			Route: PlaintextList, AccessList: PlaintextIPv4Only, KnowsLite: true, KnowsPriority: true, LargeFrames: true,
			WholeSeconds: true, SplitsLiteTopic: true, CallsWithin: 10 * time.Second,
		},
		step{"v5.1.0", func(t *Traits) { t.FIFO = KeepsOrder }},
		step{"v5.1.1", func(t *Traits) { t.Reopens = OnNewEndpoints }},
	),
	// PrefixedList relies on a quirk, so only the tested version gets it. A FIFO consumer keeps
	// order, but counts all that it holds as failed when it shuts down.
	Node: history(
		Traits{
			KnowsLite: true, KnowsPriority: true, LowestPriorityIsNormal: true,
			CurveInMillis: true, MissesFirstSettings: true, CallsWithin: time.Second,
		},
		step{"v1.0.8", func(t *Traits) { t.Route = PrefixedList }},
		step{"v1.0.9-0", func(t *Traits) { t.Route = Echo }},
	),
	Rust: history(Traits{
		CallsDeadAddresses: true, KnowsLite: true, KnowsPriority: true, PanicsOnNewCodes: true,
		Reopens: Never, RareHeartbeat: true, ReusesID: true,
	}),
	// C# uses only the first address of a list.
	CSharp: history(
		Traits{Reopens: Never, CallsWithin: 10 * time.Second, FIFO: OvertakesRetries},
		step{"v5.2.1", func(t *Traits) { t.KnowsLite, t.KnowsPriority = true, true }},
	),
	// Every C++ release reports its version as 5.0.0.
	CPP: history(Traits{KnowsLite: true, KnowsPriority: true, LargeFrames: true, EmptyPollNotFound: true, CallsWithin: 10 * time.Second}),
}

func history(oldest Traits, steps ...step) []release {
	releases := []release{{traits: &oldest}}
	for _, next := range steps {
		traits := *releases[len(releases)-1].traits
		next.change(&traits)
		releases = append(releases, release{next.since, &traits})
	}
	return releases
}
