package server

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/limits"
)

func TestTheWorstGroupsByEachMeasureAreNamedOnce(t *testing.T) {
	groups := make([]query.GroupLag, limits.Groups)
	var worst []string
	for i := range groups {
		groups[i] = query.GroupLag{Name: fmt.Sprint("g", i), Backlog: 1, OldestAgeMs: 1, DeadLetters: 1}
		// Of each measure's worst, the first few are every measure's.
		switch rank, kind := i/500, i%500; {
		case kind == 497 && rank < 10:
			groups[i].Backlog, groups[i].OldestAgeMs, groups[i].DeadLetters = 9, 9, 9
		case kind == 497:
			groups[i].Backlog = 2
		case kind == 498 && rank >= 10:
			groups[i].OldestAgeMs = 2
		case kind == 499 && rank >= 10:
			groups[i].DeadLetters = 2
		default:
			continue
		}
		worst = append(worst, groups[i].Name)
	}
	if few := groupsToName(groups[:300]); len(few) != 300 {
		t.Errorf("of 300 groups, %d are named", len(few))
	}
	var names []string
	for _, group := range groupsToName(groups) {
		names = append(names, group.Name)
	}
	if slices.Sort(names); len(names) != 300 || len(slices.Compact(names)) != 300 {
		t.Fatalf("the names are not 300 different ones: %v", names)
	}
	for _, name := range worst {
		if !slices.Contains(names, name) {
			t.Errorf("%s is left out", name)
		}
	}
}
