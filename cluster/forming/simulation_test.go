package forming

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var seeds = flag.Uint64("seeds", 600, "how many seeded runs each simulation makes")

var errLost = errors.New("lost")

// machine is a place where a node runs. A wipe replaces its folder, and a crash its process.
type machine struct {
	address string
	folder  *folder
	process *process
	// pace makes some machines much slower than others, so that their answers grow stale.
	pace float64
}

type folder struct {
	self      *apipb.Member
	clusterID string
	founders  []*apipb.Member
}

// process does one thing at a time: it gathers a round's answers, decides, and takes the step.
type process struct {
	view    []string
	unasked []int
	answers []Answer
	step    *Step
}

// world runs Decide on machines, and stands in for Raft: a cluster is its set of voters, and
// admits a node while a majority of them is up.
type world struct {
	*rand.Rand
	list     []string
	machines []*machine
	voters   map[string][]*apipb.Member
	lossy    bool
	// served is the first cluster that had a quorum, and so may have acknowledged a send.
	served string
}

func newWorld(seed uint64, listed, unlisted int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), voters: map[string][]*apipb.Member{}, lossy: true}
	for i := range listed + unlisted {
		m := &machine{address: fmt.Sprintf("n%d:8081", i), pace: 1}
		if w.machines = append(w.machines, m); i < listed {
			w.list = append(w.list, m.address)
		}
		w.wipe(m)
	}
	return w
}

func (w *world) wipe(m *machine) {
	m.folder, m.process = &folder{self: &apipb.Member{Id: fmt.Sprintf("%016x", w.Uint64()), Name: m.address}}, nil
}

// advance has a machine start, or do the next small thing.
func (w *world) advance(m *machine) {
	switch p := m.process; {
	case p == nil:
		m.process = &process{}
	case m.folder.clusterID != "":
	case p.step != nil:
		w.take(m, *p.step)
		p.step = nil
	case p.answers == nil:
		p.answers, p.unasked = make([]Answer, len(w.list)), w.Perm(len(w.list))
	case len(p.unasked) > 0:
		p.answers[p.unasked[0]] = w.answer(w.machines[p.unasked[0]])
		p.unasked = p.unasked[1:]
	default:
		step := Decide(Round{Self: m.folder.self, Answers: p.answers})
		p.view, p.step, p.answers = step.View, &step, nil
	}
}

func (w *world) answer(m *machine) Answer {
	if m.process == nil || w.lossy && w.IntN(30) == 0 {
		return Answer{Address: m.address, Err: errLost}
	}
	return Answer{Address: m.address, SurveyResponse: &peerpb.SurveyResponse{
		Member: m.folder.self, Join: w.list, View: m.process.view, ClusterId: m.folder.clusterID, Founders: m.folder.founders,
	}}
}

func (w *world) take(m *machine, step Step) {
	switch step.Action {
	case Found:
		step.ClusterID = fmt.Sprint("cluster ", len(w.voters)+1)
		w.voters[step.ClusterID] = step.Founders
		fallthrough
	case Follow:
		m.folder.clusterID, m.folder.founders = step.ClusterID, step.Founders
	case Ask:
		if w.hasQuorum(step.ClusterID) {
			voters := slices.DeleteFunc(slices.Clone(w.voters[step.ClusterID]), func(voter *apipb.Member) bool { return voter.Name == m.address })
			// The old self goes even if the answer is lost.
			if !w.lossy || w.IntN(5) > 0 {
				m.folder.clusterID, voters = step.ClusterID, append(voters, m.folder.self)
			}
			w.voters[step.ClusterID] = voters
		}
	}
}

func (w *world) hasQuorum(clusterID string) bool {
	up := 0
	for _, m := range w.machines {
		if m.process != nil && m.folder.clusterID == clusterID && slices.Contains(w.voters[clusterID], m.folder.self) {
			up++
		}
	}
	return 2*up > len(w.voters[clusterID])
}

// check fails if two folders have two clusters.
func (w *world) check() (clusterID string, err error) {
	for _, m := range w.machines {
		if id := m.folder.clusterID; id != "" && clusterID != "" && id != clusterID {
			return "", fmt.Errorf("%s is in %s, beside %s", m.address, id, clusterID)
		} else if id != "" {
			clusterID = id
		}
	}
	if w.served == "" && w.hasQuorum(clusterID) {
		w.served = clusterID
	}
	return clusterID, nil
}

// storm runs with faults. Nodes that have a cluster are wiped most often, since that is the hard case.
func (w *world) storm(steps, wipes int) error {
	for range steps {
		switch m, dice := w.machines[w.IntN(len(w.machines))], w.IntN(1000); {
		case dice < 3:
			m.process = nil
		case wipes > 0 && (dice < 4 || m.folder.clusterID != "" && dice < 150):
			w.wipe(m)
			wipes--
		case dice > 970:
			m.pace = []float64{1, 1, 0.02}[w.IntN(3)]
		case w.Float64() < m.pace:
			w.advance(m)
		}
		if _, err := w.check(); err != nil {
			return err
		}
	}
	return nil
}

// calm runs with no fault, until every machine votes in one cluster.
func (w *world) calm() (clusterID string, err error) {
	w.lossy = false
	for range 20_000 {
		w.advance(w.machines[w.IntN(len(w.machines))])
		if clusterID, err = w.check(); err != nil {
			return "", err
		}
		votes := func(m *machine) bool {
			return m.process != nil && m.folder.clusterID == clusterID && slices.Contains(w.voters[clusterID], m.folder.self)
		}
		if len(w.voters[clusterID]) == len(w.machines) && !slices.ContainsFunc(w.machines, func(m *machine) bool { return !votes(m) }) {
			return clusterID, nil
		}
	}
	return "", fmt.Errorf("no whole cluster in the end: %v", w.voters)
}

func TestNoWipesOrCrashesMakeTwoClusters(t *testing.T) {
	t.Parallel()
	refounded := 0
	for seed := range *seeds {
		w := newWorld(seed, 2+int(seed%3), 0)
		if err := w.storm(2000, 2000); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if len(w.voters) > 1 {
			refounded++
		}
	}
	if refounded < int(*seeds)/10 {
		t.Errorf("only %d of %d runs wiped a whole cluster and founded another", refounded, *seeds)
	}
}

func TestOneClusterFormsAndOutlivesWipesOfAMinority(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		listed := 3 + int(seed%3)
		w := newWorld(seed, listed, int(seed/3%3))
		for range 2 {
			if err := w.storm(w.IntN(1000), (listed-1)/2); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			if clusterID, err := w.calm(); err != nil || clusterID != w.served {
				t.Fatalf("seed %d: %s served first, and %q is left: %v", seed, w.served, clusterID, err)
			}
			w.lossy = true
		}
	}
}
