//go:build linux

package lab

import (
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"
	"time"
)

// Lines that the nodes log.
var (
	Elected   = regexp.MustCompile(`new leader: .*local=true`)
	Installed = regexp.MustCompile(`installed a snapshot`)
	Diverged  = regexp.MustCompile(`history has diverged`)
	WentBack  = regexp.MustCompile(`gone back in time`)
)

const notePrefix = "--- "

// Note writes a line of the lab's own among the node's.
func (n *Node) Note(text string) {
	_, _ = fmt.Fprintf(n.log, "%s%s %s\n", notePrefix, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), text)
}

// Mark is the place that a node's log has reached.
func (n *Node) Mark() int64 {
	info, err := n.log.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// Log returns the lines that the node itself wrote after a mark.
func (n *Node) Log(mark int64) []string {
	text, _ := io.ReadAll(io.NewSectionReader(n.log, mark, math.MaxInt64-mark))
	var lines []string
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, notePrefix) {
			lines = append(lines, strings.TrimRight(line, "\n"))
		}
	}
	return lines
}

// Logged returns those of the lines after a mark that match.
func (n *Node) Logged(mark int64, pattern *regexp.Regexp) []string {
	var lines []string
	for _, line := range n.Log(mark) {
		if pattern.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (n *Node) lastWords() string {
	lines := n.Log(max(0, n.Mark()-4096))
	return strings.Join(lines[max(0, len(lines)-2):], " | ")
}
