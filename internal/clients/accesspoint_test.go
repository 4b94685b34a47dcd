package clients

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyALibraryThatCanParseTheListIsGivenIt(t *testing.T) {
	for _, c := range []struct {
		nodes string
		tls   bool
		want  string
	}{
		{"10.0.0.1:1;10.0.0.2:1", false, "[java go python]"},
		{"10.0.0.1:1;10.0.0.2:1", true, "[java go]"},
		{"[fd00::1]:1;[fd00::2]:1", false, "[java go]"},
		{"n1:1;10.0.0.2:1", false, "[java]"},
		{"10.0.0.1:1", false, "[]"},
	} {
		var listed []Language
		for _, point := range AccessPoints(strings.Split(c.nodes, ";"), "up:1", c.tls) {
			if point.OutlivesANode {
				listed = append(listed, point.Language)
			}
			if want := map[bool]string{true: c.nodes, false: "up:1"}[point.OutlivesANode]; point.Address != want {
				t.Errorf("%s is given %s, want %s", point.Language, point.Address, want)
			}
		}
		if fmt.Sprint(listed) != c.want {
			t.Errorf("%s with TLS %t goes to %v, want %s", c.nodes, c.tls, listed, c.want)
		}
	}
}
