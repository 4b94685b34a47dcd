package clock

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const modelTick = 20 * time.Millisecond

// clockModel is leader 0 and its voters. At most one clock is wrong and a minority
// silent at a time. A call to a silent voter is lost, or held on its way there or back.
type clockModel struct {
	*Clock
	random *rand.Rand
	ids    []string
	wrong  []time.Duration
	silent []bool
	held   []*heldCall
}

type heldCall struct {
	asked time.Time
	// millis is 0 until the voter has read its clock.
	millis int64
}

func newClockModel(seed uint64, voters int) *clockModel {
	m := &clockModel{
		random: rand.New(rand.NewPCG(seed, 0)), ids: []string{"a", "b", "c", "d", "e"}[:voters],
		wrong: make([]time.Duration, voters), silent: make([]bool, voters), held: make([]*heldCall, voters),
	}
	m.Clock = New("a", func() time.Time { return time.UnixMilli(m.read(0)) })
	m.SetVoters(m.ids)
	return m
}

func (m *clockModel) read(voter int) int64 { return time.Now().Add(m.wrong[voter]).UnixMilli() }

// step puts the wrong clock right, or makes one wrong.
func (m *clockModel) step() {
	if slices.Max(m.wrong) != 0 || slices.Min(m.wrong) != 0 {
		clear(m.wrong)
		return
	}
	size := []time.Duration{time.Second, 5 * time.Second, time.Hour}[m.random.IntN(3)]
	m.wrong[m.random.IntN(len(m.ids))] = time.Duration(m.random.Int64N(int64(2*size))) - size
}

func (m *clockModel) silenceAMinority() {
	clear(m.silent)
	for range m.random.IntN(len(m.ids)/2 + 1) {
		voter := 1 + m.random.IntN(len(m.ids)-1)
		m.silent[voter] = true
		if delay := m.random.IntN(3); delay > 0 && m.held[voter] == nil {
			m.held[voter] = &heldCall{asked: time.Now()}
			if delay == 2 {
				m.held[voter].millis = m.read(voter)
			}
		}
	}
}

// hear takes one answer from each voter that gives any, unless it is not called in this tick.
func (m *clockModel) hear(percent int) {
	for voter := 1; voter < len(m.ids); voter++ {
		if m.silent[voter] || m.random.IntN(100) >= percent {
			continue
		}
		call := heldCall{asked: time.Now()}
		if m.held[voter] != nil {
			call, m.held[voter] = *m.held[voter], nil
		}
		if call.millis == 0 {
			call.millis = m.read(voter)
		}
		m.Sample(m.ids[voter], call.millis, call.asked)
	}
}

// A silent voter counts as last heard, which may be a tolerance off, and the leader's
// own clock may be as far again.
func TestWrongClocksInTurnDoNotAddUp(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			m := newClockModel(seed, 3+2*int(seed%2))
			m.hear(100)
			m.AsLeader()
			for tick := range 3000 {
				time.Sleep(modelTick)
				if tick%15 == 0 && m.random.IntN(3) == 0 {
					m.step()
				}
				if m.random.IntN(40) == 0 {
					m.silenceAMinority()
				}
				m.hear(30)
				if off := m.AsLeader() - time.Now().UnixMilli(); max(off, -off) > 2*toleranceMillis {
					t.Fatalf("seed %d, tick %d: cluster time is off by %d ms, with clocks %v and silent %v", seed, tick, off, m.wrong, m.silent)
				}
			}
		})
	}
}

// The candidate was paused with the first answer unread.
func TestALateVoteResponseIsCorrectedByTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newClockModel(0, 3)
		m.wrong[0] = -2 * time.Second
		for _, wait := range []time.Duration{2 * time.Second, 0} {
			asked, millis := time.Now(), m.read(1)
			time.Sleep(wait)
			m.Sample("b", millis, asked)
			m.Inherit(millis, asked)
		}
		if off := m.AsLeader() - time.Now().UnixMilli(); off != 0 {
			t.Fatalf("cluster time is off by %d ms", off)
		}
	})
}
