package timer

import (
	"cmp"
	"slices"
)

// mostGaps bounds what a lane remembers. The narrowest gap is forgotten first.
const mostGaps = 16

// gap is a range [from, to) of a lane that is known to hold no timer.
type gap struct{ from, to dueKey }

func (g gap) width() int64 { return g.to.due - g.from.due }

// gaps are local, in order, and after the lane's first timer. Cancelled and moved timers leave
// tombstones, which a search for the next timer has to pass. Without gaps it would pass the same
// ones each time that the first timer fires or moves.
type gaps []gap

// prepend notes a new first timer, and the one that was first.
func (g *gaps) prepend(first, second dueKey) {
	if second != endOfTime {
		g.insert(0, gap{first.successor(), second})
	}
}

// split makes room for a new timer that is not the first.
func (g *gaps) split(m dueKey) {
	if i := g.after(m); i < len(*g) && !m.before((*g)[i].from) {
		above := gap{m.successor(), (*g)[i].to}
		(*g)[i].to = m
		g.insert(i+1, above)
	}
}

// join merges the gaps on both sides of a timer that has gone.
func (g *gaps) join(m dueKey) {
	if i := g.after(m); i > 0 && i < len(*g) && (*g)[i-1].to == m && (*g)[i].from == m.successor() {
		(*g)[i-1].to = (*g)[i].to
		*g = slices.Delete(*g, i, i+1)
	}
}

// after returns the index of the first gap that ends after m.
func (g *gaps) after(m dueKey) int {
	i, _ := slices.BinarySearchFunc(*g, m.successor(), func(g gap, end dueKey) int { return g.to.compare(end) })
	return i
}

func (g *gaps) insert(i int, added gap) {
	if *g = slices.Insert(*g, i, added); len(*g) > mostGaps {
		narrowest := slices.Index(*g, slices.MinFunc(*g, func(a, b gap) int { return cmp.Compare(a.width(), b.width()) }))
		*g = slices.Delete(*g, narrowest, narrowest+1)
	}
}
