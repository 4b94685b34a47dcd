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

// Note adds a marker line to the node's log.
func (n *Node) Note(text string) {
	_, _ = fmt.Fprintf(n.log, "%s%s %s\n", notePrefix, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), text)
}

// LogOffset returns the current size of the node's log.
func (n *Node) LogOffset() int64 {
	info, err := n.log.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// Log returns the lines that the node wrote from an offset on, without the lab's notes.
func (n *Node) Log(offset int64) []string {
	text, _ := io.ReadAll(io.NewSectionReader(n.log, offset, math.MaxInt64-offset))
	var lines []string
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, notePrefix) {
			lines = append(lines, strings.TrimRight(line, "\n"))
		}
	}
	return lines
}

// Logged returns the lines of Log that match a pattern.
func (n *Node) Logged(offset int64, pattern *regexp.Regexp) []string {
	var lines []string
	for _, line := range n.Log(offset) {
		if pattern.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (n *Node) logTail() string {
	lines := n.Log(max(0, n.LogOffset()-4096))
	return strings.Join(lines[max(0, len(lines)-2):], " | ")
}
