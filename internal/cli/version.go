package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
)

type versionView struct {
	Version      string `json:"version"`
	Go           string `json:"go"`
	Platform     string `json:"platform"`
	FeatureLevel uint32 `json:"feature_level"`
}

func versionCommand(env *cmdutil.Env) *cobra.Command {
	return env.Offline(&cobra.Command{
		Use: "version", Short: "Print this binary's version", Args: cmdutil.CheckArgs,
		Long: `Print this binary's version, and the highest feature level that it can apply.
"ferry cluster status" shows the versions that the nodes run.`,
		Example: cmdutil.Examples("ferry version", "ferry version --json"),
		RunE: env.Run(func(*cobra.Command, []string) error {
			view := versionView{env.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, fsm.FeatureLevel}
			env.Report(view, "ferry %s (%s, %s, feature level %d)", view.Version, view.Go, view.Platform, view.FeatureLevel)
			return nil
		}),
	})
}
