package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/fsm"
)

type versionView struct {
	Version      string `json:"version"`
	Go           string `json:"go"`
	Platform     string `json:"platform"`
	FeatureLevel uint32 `json:"feature_level"`
}

func (a *app) versionCommand() *cobra.Command {
	return a.offline(&cobra.Command{
		Use: "version", Short: "Print this binary's version", Args: arguments,
		Long: `Print this binary's version, and the highest feature level that it can apply.
"ferry cluster status" shows the versions that the nodes run.`,
		Example: examples("ferry version", "ferry version --json"),
		RunE: a.run(func(*cobra.Command, []string) error {
			view := versionView{a.version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, fsm.FeatureLevel}
			a.report(view, "ferry %s (%s, %s, feature level %d)", view.Version, view.Go, view.Platform, view.FeatureLevel)
			return nil
		}),
	})
}
