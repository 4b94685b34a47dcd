package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// world is a plan, and a model of the nodes that carry it out.
type world struct {
	*Plan
	survey Survey
	lastID int
}

// newWorld takes each shard's nodes, such as "abc". The first leads.
func newWorld(nodes string, shards ...string) *world {
	w := &world{Plan: &Plan{Nodes: strings.Split(nodes, ""), Layout: &statepb.Layout{}, Split: true}, survey: Survey{}}
	for _, node := range w.Nodes {
		w.survey[node] = &forwardpb.NodeReport{Room: 1 << 30, Split: true}
	}
	for id, hosts := range shards {
		names := strings.Split(hosts, "")
		var members []*forwardpb.GroupMember
		for _, node := range names {
			replica := w.create(node, uint32(id))
			members = append(members, &forwardpb.GroupMember{Id: replica.Member.Id, Name: node, Voter: true})
			replica.Waiting, replica.Leading, replica.DiskBytes = false, node == names[0], 1000
		}
		w.Shards = append(w.Shards, &statepb.ShardPlacement{Shard: uint32(id), Goal: with(names), Serving: true})
		w.configure(w.Shards[id], members)
	}
	return w
}

func (w *world) create(node string, shard uint32) *forwardpb.ReplicaReport {
	w.lastID++
	w.erase(node, shard)
	replica := &forwardpb.ReplicaReport{Shard: shard, Member: &apipb.Member{Id: fmt.Sprint(w.lastID), Name: node}, Waiting: true}
	w.survey[node].Replicas = append(w.survey[node].Replicas, replica)
	return replica
}

func (w *world) erase(node string, shard uint32) {
	if report := w.survey[node]; report != nil {
		report.Replicas = slices.DeleteFunc(report.Replicas, func(replica *forwardpb.ReplicaReport) bool { return replica.Shard == shard })
	}
}

func (w *world) configure(shard *statepb.ShardPlacement, members []*forwardpb.GroupMember) {
	shard.Replicas = nil
	for _, member := range members {
		shard.Replicas = with(shard.Replicas, member.Name)
		if replica := w.survey.serving(member, shard.Shard); replica != nil {
			replica.Members = members
		}
	}
}

// settle takes a shard's steps until it has none, and returns them with the last one's reason.
func (w *world) settle(t *testing.T, shard *statepb.ShardPlacement) (steps []string, waitingFor string) {
	t.Helper()
	for range 100 {
		for _, node := range shard.Goal {
			if w.survey[node] != nil && w.survey.Replica(node, shard.Shard) == nil {
				w.create(node, shard.Shard)
			}
		}
		leader := w.survey.witness(shard.Shard)
		step, members := NextStep(shard, leader, w.survey), slices.Clone(leader.Members)
		name := step.Replica.GetName()
		switch step.Action {
		case Nothing, Wait:
			return steps, step.WaitingFor
		case Join:
			w.survey.Replica(name, shard.Shard).Waiting, w.survey.Replica(name, shard.Shard).DiskBytes = false, leader.DiskBytes
			members, steps = append(members, &forwardpb.GroupMember{Id: step.Replica.Id, Name: name, Voter: true}), append(steps, "+"+name)
		case Remove:
			if step.Replica.Id == leader.Member.Id {
				t.Fatalf("the leader of shard %d removes itself", shard.Shard)
			} else if w.survey.Replica(name, shard.Shard).GetMember().GetId() == step.Replica.Id {
				w.erase(name, shard.Shard)
			}
			members, steps = slices.DeleteFunc(members, func(member *forwardpb.GroupMember) bool { return member.Id == step.Replica.Id }), append(steps, "-"+name)
		case HandOver:
			leader.Leading, w.survey.Replica(name, shard.Shard).Leading, steps = false, true, append(steps, ">"+name)
		}
		w.configure(shard, members)
	}
	t.Fatalf("shard %d does not settle: %v", shard.Shard, steps)
	return nil, ""
}

func (w *world) goals() string {
	var goals []string
	for _, shard := range w.Shards {
		goals = append(goals, strings.Join(shard.Goal, ""))
	}
	return strings.Join(goals, " ")
}

func TestPlans(t *testing.T) {
	type change = func(*world) error
	add := func(token string) change {
		return func(w *world) error { _, err := w.Add(token, w.survey); return err }
	}
	move := func(id uint32, from, to string) change {
		return func(w *world) error { return w.Move(id, from, to, w.survey) }
	}
	rebalance := func(count *uint32) change { return func(w *world) error { return w.Rebalance(count, w.survey) } }
	drain := func(node string) change { return func(w *world) error { return w.Drain(node, w.survey) } }
	stop := func(node string) change { return func(w *world) error { delete(w.survey, node); return nil } }
	fillUp := func(node string) change { return func(w *world) error { w.survey[node].Room = 0; return nil } }
	serve := func(w *world) error { w.Shards[len(w.Shards)-1].Serving = true; return nil }
	empty := func(w *world) error { w.survey.witness(1).DiskBytes = 1; return nil }
	topUp := func(w *world) error { w.TopUp(w.survey); return nil }
	for name, test := range map[string]struct {
		world   *world
		changes []change
		// want is the goals, or a part of the last change's error.
		want string
	}{
		"a shard goes to the emptiest nodes":  {newWorld("abcdef", "ace"), []change{add("")}, "ace bdf"},
		"a small cluster has fewer replicas":  {newWorld("ab", "ab"), []change{add("")}, "ab ab"},
		"a shard avoids down and full nodes":  {newWorld("abcde", "abc"), []change{stop("d"), fillUp("e"), add("")}, "abc abc"},
		"a shard needs its nodes":             {newWorld("abc", "abc"), []change{stop("c"), add("")}, "needs 3 replicas, each on a node of its own, and 2 of"},
		"a token adds one shard":              {newWorld("abc", "abc"), []change{add("t"), serve, add("t")}, "abc abc"},
		"another token adds another":          {newWorld("abc", "abc"), []change{add("t"), serve, add("u")}, "abc abc abc"},
		"a shard that is forming is awaited":  {newWorld("abc", "abc"), []change{add("t"), add("u"), serve, add("u")}, "abc abc"},
		"shards are limited":                  {newWorld("a", slices.Repeat([]string{"a"}, 64)...), []change{add("")}, "64 shards, which is the limit"},
		"a move is repeated":                  {newWorld("abcd", "abc"), []change{move(0, "a", "d"), stop("d"), move(0, "a", "d")}, "bcd"},
		"a move is sent elsewhere":            {newWorld("abcde", "abc"), []change{move(0, "a", "d"), stop("d"), move(0, "a", "e")}, "bce"},
		"a move is called off":                {newWorld("abcd", "abc"), []change{move(0, "a", "d"), stop("d"), move(0, "d", "a")}, "abc"},
		"two replicas on a node":              {newWorld("abcd", "abc"), []change{move(0, "a", "b")}, "2 replicas of shard 0, and the limit is 1"},
		"a move needs a replica":              {newWorld("abcde", "abc"), []change{move(0, "d", "e")}, "no replica to move"},
		"a move needs a shard":                {newWorld("abcd", "abc"), []change{move(1, "a", "d")}, "no shard 1"},
		"a move needs a node":                 {newWorld("abcd", "abc"), []change{move(0, "a", "z")}, `no node named "z"`},
		"a move needs room":                   {newWorld("abcd", "abc"), []change{fillUp("d"), move(0, "a", "d")}, "below disk-watermark"},
		"a move avoids a node that leaves":    {newWorld("abcd", "abc"), []change{drain("d"), move(0, "a", "d")}, "is being removed"},
		"a rebalance moves the smaller shard": {newWorld("abcdef", "abc", "abc"), []change{empty, rebalance(nil)}, "abc def"},
		"a rebalance trims without copying":   {newWorld("abcdef", "abcdef", "abc"), []change{rebalance(nil)}, "def abc"},
		"a count is remembered":               {newWorld("abcd", "abc"), []change{rebalance(new(uint32(4))), add("")}, "abcd abcd"},
		"a count above the nodes":             {newWorld("abc", "abc"), []change{rebalance(new(uint32(4)))}, "4 replicas, each on a node of its own, and the cluster has 3"},
		"a count above the limit":             {newWorld("abcdefghijklmnop", "abc"), []change{rebalance(new(uint32(16)))}, "the limit is 15"},
		"a count of none":                     {newWorld("abc", "abc"), []change{rebalance(new(uint32(0)))}, "the least is 1"},
		"a rebalance needs every node":        {newWorld("abcd", "abc"), []change{stop("d"), rebalance(nil)}, "no answer from d"},
		"a drain moves only that node":        {newWorld("abcd", "abc", "abc", "bcd"), []change{drain("a")}, "bcd bcd bcd"},
		"a drain needs somewhere to go":       {newWorld("abc", "abc"), []change{drain("c")}, "2 of its 3 replicas"},
		"a dead node leaves all the same":     {newWorld("abc", "abc"), []change{stop("c"), drain("c")}, "ab"},
		"a drain needs a quorum":              {newWorld("abcd", "abc"), []change{stop("b"), stop("c"), drain("c")}, "1 of 3 replicas up"},
		"a short goal is topped up":           {newWorld("abcd", "ab", "acd"), []change{fillUp("c"), topUp}, "abd acd"},
	} {
		var err error
		for _, change := range test.changes {
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			err = change(test.world)
		}
		if err != nil && !strings.Contains(err.Error(), test.want) || err == nil && test.world.goals() != test.want {
			t.Errorf("%s: got %q and %v, want %q", name, test.world.goals(), err, test.want)
		}
	}
}

func TestSteps(t *testing.T) {
	for name, test := range map[string]struct {
		goal          string
		prepare       func(*world)
		steps, reason string
	}{
		"a follower moves":       {goal: "abd", steps: "+d -c"},
		"the leader moves":       {goal: "bcd", steps: "+d >b -a"},
		"a dead replica moves":   {goal: "abd", prepare: func(w *world) { delete(w.survey, "c") }, steps: "+d -c"},
		"a wiped one is renewed": {goal: "abc", prepare: func(w *world) { w.erase("c", 0) }, steps: "-c +c"},
		"the target is down":     {goal: "ade", prepare: func(w *world) { delete(w.survey, "d") }, steps: "+e", reason: `node "d", which is down`},
		"the target is full":     {goal: "abd", prepare: func(w *world) { w.survey["d"].Room = 1000 }, reason: `room on node "d"`},
		"one that stays is down": {goal: "abd", prepare: func(w *world) { delete(w.survey, "b") }, steps: "+d", reason: `node "b", which is down`},
		"the source has no catalog": {
			goal: "ab", prepare: func(w *world) { w.survey["c"].Split = false }, reason: `node "c" to open its catalog`,
		},
	} {
		w := newWorld("abcde", "abc")
		if w.Shards[0].Goal = strings.Split(test.goal, ""); test.prepare != nil {
			test.prepare(w)
		}
		steps, reason := w.settle(t, w.Shards[0])
		if got := strings.Join(steps, " "); got != test.steps || !strings.HasPrefix(reason, test.reason) || (reason == "") != (test.reason == "") {
			t.Errorf("%s: took %q and waits for %q, want %q and %q", name, got, reason, test.steps, test.reason)
		}
		if settled := Describe(w.Shards[0], w.survey).Settled; settled != (test.reason == "") {
			t.Errorf("%s: settled is %t", name, settled)
		}
	}
}

func TestFoundersAreNamedOnceAllWait(t *testing.T) {
	w := newWorld("abc", "abc")
	if _, err := w.Add("", w.survey); err != nil {
		t.Fatal(err)
	}
	for i, node := range []string{"a", "b", "c", "c"} { // The last one was wiped.
		w.create(node, 1)
		if w.Found(w.survey); len(w.Shards[1].Founders) != []int{0, 0, 3, 3}[i] {
			t.Fatalf("with %d replicas the founders are %v", i+1, w.Shards[1].Founders)
		}
	}
	if w.Shards[1].Founders[2].Id == w.survey.Replica("c", 1).Member.Id {
		t.Error("the founders were named again")
	}
}

func TestANewShardThatLacksItsFoundersNamesTheWayOn(t *testing.T) {
	w := newWorld("abcd", "abd")
	w.Shards = append(w.Shards, &statepb.ShardPlacement{Shard: 1, Goal: []string{"a", "b", "c"}})
	for _, node := range w.Shards[1].Goal {
		w.create(node, 1)
	}
	w.Found(w.survey)
	expect := func(says string) {
		t.Helper()
		if got := Describe(w.Shards[1], w.survey).WaitingFor; !strings.Contains(got, says) {
			t.Fatalf("it waits for %q, which does not say %q", got, says)
		}
	}
	delete(w.survey, "c")
	expect(`node "c", which is down`)
	w.create("b", 1) // It was wiped.
	expect("on b, c; start what is down, or if they are lost, stop a and run `ferry cluster recover --shard 1` there")
	if err := w.Drain("c", w.survey); !strings.Contains(fmt.Sprint(err), "recover --shard 1") {
		t.Fatalf("a drain that could never end gave %v", err)
	}
	w.create("a", 1)
	expect("stop any node and run `ferry cluster recover --shard 1 --empty` there")
}

func TestTheLargestClusterIsPlanned(t *testing.T) {
	var nodes []rune
	for i := range rune(64) {
		nodes = append(nodes, '0'+i)
	}
	w := newWorld(string(nodes), slices.Repeat([]string{string(nodes[:3])}, 64)...)
	settle := func(err error, least, most, copies int) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		for _, shard := range w.Shards {
			copies -= len(without(shard.Goal, shard.Replicas...))
			if w.settle(t, shard); len(shard.Replicas) != DefaultReplicas || !slices.Equal(shard.Replicas, shard.Goal) {
				t.Fatalf("shard %d settled on %v, and its goal is %v", shard.Shard, shard.Replicas, shard.Goal)
			}
		}
		for _, node := range w.staying() {
			if held := len(w.Holds(node)); held < least || held > most || copies != 0 {
				t.Fatalf("node %s has %d replicas, and there were %d copies too many", node, held, -copies)
			}
		}
	}
	settle(w.Rebalance(nil, w.survey), 3, 3, 3*61)
	described, leads := w.List(w.survey).Shards, map[string]bool{}
	for _, transfer := range SpreadLeaders(described) {
		described[transfer.Shard].Leader = transfer.To
	}
	for _, shard := range described {
		leads[shard.Leader] = true
	}
	if len(leads) != 64 {
		t.Fatalf("%d nodes lead the 64 shards", len(leads))
	}
	settle(w.Drain("0", w.survey), 3, 4, 3)
}

// best tries every way to give each shard one of its choices. It returns the least sum of the squares of
// the nodes' loads, and the fewest changes that reach it.
func best(choices [][][]string, now [][]string) (least [2]int) {
	least[0] = 1 << 30
	var try func(picked [][]string)
	try = func(picked [][]string) {
		if len(picked) < len(choices) {
			for _, choice := range choices[len(picked)] {
				try(append(picked, choice))
			}
		} else if got := score(picked, now); slices.Compare(got[:], least[:]) < 0 {
			least = got
		}
	}
	try(nil)
	return least
}

func score(picked, now [][]string) (score [2]int) {
	load := map[string]int{}
	for i, nodes := range picked {
		for _, node := range nodes {
			score[0] += 2*load[node] + 1
			if load[node]++; !slices.Contains(now[i], node) {
				score[1]++
			}
		}
	}
	return score
}

func subsets(nodes []string, size int) (all [][]string) {
	if size == 0 {
		return [][]string{nil}
	}
	for i, node := range nodes {
		for _, rest := range subsets(nodes[i+1:], size-1) {
			all = append(all, append([]string{node}, rest...))
		}
	}
	return all
}

func TestARebalanceIsEvenWithTheFewestChanges(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := "abcde"[:2+random.IntN(4)]
		var shards []string
		for range 1 + random.IntN(3) {
			hosts := []byte(nodes)
			random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
			shards = append(shards, string(hosts[:1+random.IntN(len(hosts))]))
		}
		w, count := newWorld(nodes, shards...), 1+random.IntN(len(nodes))
		check := func(what string, got, before [][]string, choices [][][]string) {
			if have, want := score(got, before), best(choices, before); have != want {
				t.Fatalf("seed %d: from %v, %s %v have spread and changes %v, and the best is %v", seed, before, what, got, have, want)
			}
		}
		if err := w.Rebalance(new(uint32(count)), w.survey); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var goals, before [][]string
		for _, shard := range w.Shards {
			goals, before = append(goals, shard.Goal), append(before, shard.Replicas)
		}
		check("the goals", goals, before, slices.Repeat([][][]string{subsets(w.Nodes, count)}, len(shards)))

		planned := w.goals()
		for _, shard := range w.Shards {
			w.settle(t, shard)
			if err := w.Rebalance(nil, w.survey); err != nil || w.goals() != planned || !slices.Equal(shard.Replicas, shard.Goal) {
				t.Fatalf("seed %d: shard %d settled on %v, and the goals went from %s to %s: %v", seed, shard.Shard, shard.Replicas, planned, w.goals(), err)
			}
		}

		var leaders, led [][]string
		var choices [][][]string
		described := w.List(w.survey).Shards
		for _, shard := range described {
			led, choices = append(led, []string{shard.Leader}), append(choices, subsets(shard.Replicas, 1))
		}
		leaders = slices.Clone(led)
		for _, transfer := range SpreadLeaders(described) {
			leaders[transfer.Shard] = []string{transfer.To}
		}
		check("the leaders", leaders, led, choices)
	}
}

func TestLeadersSpreadOnlyWhenCalm(t *testing.T) {
	w, spreader, now := newWorld("abc", "abc", "abc"), Spreader{}, time.Unix(1000, 0)
	// The model makes no hand-over, as if each target lost the shard again at once.
	looks := func(count int) (transfers []Transfer) {
		for range count {
			now = now.Add(lookPeriod)
			transfers = append(transfers, spreader.Look(now, w.List(w.survey).Shards)...)
		}
		return transfers
	}
	trouble := func(node string, trouble apipb.Trouble) {
		for _, replica := range w.survey[node].Replicas {
			replica.Trouble = trouble
		}
	}
	trouble("b", apipb.Trouble_TROUBLE_DISK_FULL)
	trouble("c", apipb.Trouble_TROUBLE_STOPPING)
	if got := looks(10); got != nil {
		t.Fatalf("nodes in trouble were given %v", got)
	}
	trouble("c", apipb.Trouble_TROUBLE_NONE)
	if got := looks(2); got != nil {
		t.Fatalf("a node that has just recovered was given %v", got)
	}
	if got := looks(int(retryTime/lookPeriod) - 1); len(got) != 1 || got[0].To != "c" {
		t.Fatalf("got %v, want one hand-over to c", got)
	}
	if got := looks(5); len(got) != 1 {
		t.Fatalf("after the retry time got %v, want one hand-over", got)
	}
}
