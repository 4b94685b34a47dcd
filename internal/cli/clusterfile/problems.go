package clusterfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxProblemsShown keeps the first problems on the screen.
const maxProblemsShown = 20

// Problems collects what is wrong with a file, so that one run reports it all.
type Problems struct{ list []problem }

type problem struct {
	line int
	err  error
}

// Add notes a problem. Its line is 0 if it has none.
func (p *Problems) Add(line int, err error) { p.list = append(p.list, problem{line, err}) }

// Err returns the problems in the order of their lines, each after the file's name, or nil if there are none.
func (p *Problems) Err(file string) error {
	if len(p.list) == 0 {
		return nil
	}
	slices.SortStableFunc(p.list, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, problem := range p.list[:min(len(p.list), maxProblemsShown)] {
		if problem.line == 0 {
			lines = append(lines, fmt.Sprintf("%s: %v", file, problem.err))
		} else {
			lines = append(lines, fmt.Sprintf("%s: line %d: %v", file, problem.line, problem.err))
		}
	}
	if more := len(p.list) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}
