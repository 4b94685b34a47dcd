package clients

import (
	"strings"
	"testing"

	"golang.org/x/mod/semver"
)

func TestALibraryIsKnownByWhatItCallsItself(t *testing.T) {
	for _, c := range []struct {
		language, version string
		want              string
		route             RouteForm
		lite, priority    bool
	}{
		{"JAVA", "5.0.3", "java 5.0.3", List, false, false},
		{"JAVA", "5.1.0", "java 5.1.0", List, true, false},
		{"JAVA", "5.2.0-SNAPSHOT", "java 5.2.0-SNAPSHOT", List, true, false},
		{"JAVA", "5.10.0", "java 5.10.0", List, true, true},
		{"JAVA", "null", "java unknown", List, false, false},
		{"GO", "5.0.1-rc1", "go 5.0.1-rc1", Echo, true, true},
		{"GO", "5.1.4", "go 5.1.4", List, true, true},
		{"HTTP", "1.0.7", "node 1.0.7", Echo, true, true},
		{"HTTP", "1.0.8", "node 1.0.8", PrefixedList, true, true},
		{"HTTP", "1.0.9-beta.1", "node 1.0.9-beta.1", Echo, true, true},
		{"RUST", "5.0.0", "rust 5.0.0", Echo, true, true},
		{"DOTNET", "5.1.0", "csharp 5.1.0", Echo, false, false},
		{"DOTNET", "5.2.1+0f3a9c1", "csharp 5.2.1", Echo, true, true},
		{"ELIXIR", "9.0.0", "other 9.0.0", Echo, false, false},
		{"", "1.0.0-" + strings.Repeat("x", 100), "other unknown", Echo, false, false},
		{"\x1b[2J", "1.0\n", "other unknown", Echo, false, false},
	} {
		got := Identify(c.language, c.version)
		if name := string(got.Language) + " " + got.Version; name != c.want || got.Route != c.route || got.KnowsLite != c.lite || got.KnowsPriority != c.priority {
			t.Errorf("%q %q is %s with %+v", c.language, c.version, name, got.Traits)
		}
	}
}

func TestReleasesAreInOrder(t *testing.T) {
	for language, releases := range table {
		for i := 1; i < len(releases); i++ {
			if semver.Compare(releases[i-1].since, releases[i].since) >= 0 {
				t.Errorf("%s: %q is malformed, or not after %q", language, releases[i].since, releases[i-1].since)
			}
		}
	}
}
