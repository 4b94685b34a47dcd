package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
)

// A flag with no key would be lost by an export.
func TestAClusterFileHasAKeyForEveryFlag(t *testing.T) {
	for _, kind := range clusterfile.Kinds[1:] {
		cmd, _, err := newRoot(new(cmdutil.Env)).Find([]string{string(kind), "create"})
		if err != nil {
			t.Fatal(err)
		}
		var flags, keys []string
		for _, flag := range cmdutil.OwnFlags(cmd) {
			flags = append(flags, strings.Replace(flag.Name, "body-file", "body-base64", 1))
		}
		for _, key := range clusterfile.NewTable(kind, "name").Keys() {
			keys = append(keys, key.Name)
		}
		slices.Sort(flags)
		if slices.Sort(keys); !slices.Equal(flags, keys) {
			t.Errorf("%s has the flags %v, and its table the keys %v", cmd.CommandPath(), flags, keys)
		}
	}
}
