package apply

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// applier calls a follower, so that every check is forwarded.
type applier struct {
	*testing.T
	node    *nodetest.Node
	cluster *adminclient.Client
}

func newApplier(t *testing.T) applier {
	t.Parallel()
	return applierOn(t, nodetest.Start(t, 2).Follower())
}

func applierOn(t *testing.T, node *nodetest.Node) applier {
	cluster, err := adminclient.New(adminclient.Config{Servers: []string{node.Address}, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.Close() })
	return applier{t, node, cluster}
}

// plan returns a plan with --prune that has passed its checks.
func (a applier) plan(text string) *plan {
	a.Helper()
	file, err := clusterfile.Read("f", []byte(text))
	if err != nil {
		a.Fatal(err)
	}
	live, err := readCluster(a.Context(), a.cluster)
	if err != nil {
		a.Fatal(err)
	}
	p := newPlan(file, live, true)
	if err := p.check(a.Context(), a.cluster); err != nil || p.problems.Err("f") != nil {
		a.Fatal(err, p.problems.Err("f"))
	}
	return p
}

func (a applier) run(p *plan) error {
	return p.run(a.Context(), a.cluster, output.NewProgress(io.Discard, "", units.FormatNumber))
}

func TestLongAFileMayBeLargerThanAPageOrABatch(t *testing.T) {
	a := newApplier(t)
	var tables, names strings.Builder
	for i := range limits.Batch + 1 {
		fmt.Fprintf(&tables, "[topics.t%d]\n[groups.g%[1]d]\n[schedules.s%[1]d]\ntopic = 't0'\nevery = '7d'\nbody = 'x'\n", i)
		fmt.Fprintf(&names, "'t%d',", i)
	}
	text := tables.String() + "[groups.all]\ntopic = [" + names.String() + "]"
	if err := a.run(a.plan(text)); err != nil {
		t.Fatal(err)
	}
	if read := len(a.node.Group("all").Topics); read != limits.Batch+1 {
		t.Errorf("the group reads %d topics", read)
	}
	if again := a.plan(text); len(again.diff) > 0 {
		t.Errorf("%d differences are left, such as %+v", len(again.diff), again.diff[0])
	}
}

func TestAllThatAFileAddsMustFitTogether(t *testing.T) {
	a := newApplier(t)
	if err := a.run(a.plan("[topics.t]\n[groups.g]\ntopic = 't'\n[schedules.s]\ntopic = 't'\nevery = '7d'\nbody = 'x'")); err != nil {
		t.Fatal(err)
	}
	for left, want := range []int{4, 0} {
		room := uint32(left)
		p := &plan{topics: limits.Topics - room, groups: limits.Groups - room, subscriptions: limits.Cursors - room, schedules: limits.Schedules - room}
		if err := p.checkRoom(t.Context(), a.cluster); err != nil {
			t.Fatal(err)
		}
		if err := p.problems.Err("f"); strings.Count(fmt.Sprint(err), "the limit is") != want {
			t.Errorf("with room left for %d, got %v", left, err)
		}
	}
}

func TestWhatAClientMakesMeanwhileGetsTheFilesSettings(t *testing.T) {
	a := newApplier(t)
	p := a.plan("[topics.t]\nqueues = 3\n[groups.g]\nmax-attempts = 2")
	a.node.Send("t", nodetest.Messages("m", 1)...)
	a.node.Take("t", "g", 1, time.Hour)
	if err := a.run(p); err != nil {
		t.Fatal(err)
	}
	if topic, group := a.node.Topic("t").Config, a.node.Group("g").Config; topic.GetQueues() != 3 || group.GetMaxAttempts() != 2 {
		t.Errorf("got %v and %v", topic, group)
	}
}

func TestARunThatFailsMidwayDeletesNothing(t *testing.T) {
	a := newApplier(t)
	if err := a.run(a.plan("[topics.t]\n[topics.old]\n[groups.g]\ntopic = 't'")); err != nil {
		t.Fatal(err)
	}
	p := a.plan("[topics.t]\n[topics.new]\n[groups.g]\nbroadcast = true")
	a.node.Send("t", nodetest.Messages("backlog", 1)...)
	if err := a.run(p); err == nil || !strings.HasPrefix(err.Error(), "[groups.g]: ") || !strings.Contains(err.Error(), "after 1 of 3 steps") {
		t.Errorf("got %v", err)
	}
	if _, err := a.cluster.DescribeTopic(t.Context(), &apipb.Name{Name: "old"}); err != nil {
		t.Error(err)
	}
}

func TestLongAFileGivesTopicsTheirShards(t *testing.T) {
	t.Parallel()
	a := applierOn(t, nodetest.StartSharded(t, 1, 2).Leader())
	const text = "[topics.wide]\nshards = 2\n[topics.second]\nshard = 1\n[groups.g]\ntopic = ['wide', 'second']\n[schedules.s]\ntopic = 'second'\nevery = '1h'\nbody = 'b'"
	if err := a.run(a.plan(text)); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(a.node.Topic("wide").Shards, a.node.Topic("second").Shards, len(a.node.Group("g").Topics)); got != "[0 1] [1] 2" {
		t.Errorf("the topics' shards and the group's topics are %s", got)
	}
	if again := a.plan(text); len(again.diff) > 0 {
		t.Errorf("the same file would change %+v", again.diff)
	}
	live, err := readCluster(a.Context(), a.cluster)
	if err != nil {
		t.Fatal(err)
	}
	moved, err := clusterfile.Read("f", []byte("[topics.second]\nshard = 0"))
	if err != nil {
		t.Fatal(err)
	}
	p := newPlan(moved, live, false)
	if err := p.check(a.Context(), a.cluster); err != nil || !strings.Contains(fmt.Sprint(p.problems.Err("f")), "never change") {
		t.Errorf("moving a topic gave %v and %v", err, p.problems.Err("f"))
	}
	makePortable(live)
	if exported := strings.Join(slices.Collect(live.Lines()), "\n"); strings.Count(exported, "shard") != 1 || !strings.Contains(exported, "shards = 2") {
		t.Errorf("the export is\n%s", exported)
	}
}
