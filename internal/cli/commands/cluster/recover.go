package cluster

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type recoveryView struct {
	Name       string   `json:"name"`
	ClusterID  string   `json:"cluster_id"`
	DryRun     bool     `json:"dry_run"`
	Separate   bool     `json:"separate"`
	Epoch      uint64   `json:"epoch"`
	LastTerm   uint64   `json:"last_term"`
	LastIndex  uint64   `json:"last_index"`
	LastEntry  string   `json:"last_entry,omitempty"`
	HeldTopics []string `json:"held_topics"`
	Dropped    []string `json:"dropped"`
}

func recoverCommand(env *cmdutil.Env) *cobra.Command {
	var request server.RecoverConfig
	cmd := &cobra.Command{
		Use: "recover", Short: "Make a stopped survivor a cluster, after a majority is lost for good", Args: cmdutil.CheckArgs,
		Long: `Make a stopped node a one-node cluster that keeps all of that node's history.
Use it only when a majority of the voters is lost for good: whatever they
acknowledged and this node lacks is lost. It is refused while any node that this
one knew names a leader. To ask a secured one, it needs --ca, --tls-cert and --tls-key.

Stop every survivor, and compare their dry runs. Recover the one with the highest
term, and then the highest index. Any other old node that meets it, even a majority,
sets its own history aside and rejoins by itself.

Cancels may be among what is lost, so timers are held until "ferry timer resume".

With --separate, and always for a folder from set-aside/, the result is a new cluster
that has nothing to do with the old one, which may go on running.`,
		Example: cmdutil.Examples("ferry cluster recover --data /var/lib/ferry --dry-run", "ferry cluster recover --data /var/lib/ferry"),
		RunE: env.Run(func(cmd *cobra.Command, _ []string) error {
			if request.Dir == "" {
				return cmdutil.Usagef("--data is required: the folder of the stopped node to recover from")
			}
			if err := config.ApplyEnv([]*pflag.Flag{cmd.Flag("ca"), cmd.Flag("tls-cert"), cmd.Flag("tls-key")}, os.Getenv); err != nil {
				return cmdutil.Usage(err)
			}
			request.Version, request.Certs = env.Version, env.CertFiles()
			result, err := server.Recover(cmd.Context(), request)
			if err == nil {
				reportRecovery(env, result, request.DryRun)
			}
			return err
		}),
	}
	flagtype.DirPath.Var(cmd.Flags(), &request.Dir, "data", "", "the stopped node's `DIR` (required)")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "check the folder and say what would be kept, but change nothing")
	cmd.Flags().BoolVar(&request.Separate, "separate", false, "make a new cluster that no old node joins, to read a copy of a folder")
	cmd.Flags().BoolVar(&request.HoldTimers, "hold-timers", true, "pause firing in each topic that has timers, until you resume it; =false lets them fire")
	return cmdutil.HideFlags(cmd, "server", "timeout", "access-key", "secret-file")
}

func reportRecovery(env *cmdutil.Env, result server.Recovered, dryRun bool) {
	view := recoveryView{
		Name: result.Name, ClusterID: result.ClusterID, DryRun: dryRun, Separate: result.Separate, Epoch: result.Epoch,
		LastTerm: result.LastTerm, LastIndex: result.LastIndex, Dropped: views.OrEmpty(result.Dropped), HeldTopics: views.OrEmpty(result.HeldTopics),
	}
	written := ""
	if !result.LastEntry.IsZero() {
		view.LastEntry = units.FormatTime(result.LastEntry.UnixMilli())
		written = ", written at " + view.LastEntry
	}
	if env.JSON {
		env.Out.JSON(view)
		return
	}
	env.Out.Linef("%s has the history up to term %d, index %d%s.", view.Name, view.LastTerm, view.LastIndex, written)
	others := strings.Join(view.Dropped, ", ")
	switch {
	case view.Separate && dryRun:
		env.Out.Linef("Recovering would make it a separate one-node cluster. Nothing was changed.")
	case view.Separate:
		env.Out.Linef("It is now a separate one-node cluster, which no old node joins. Start it with `ferry serve`, on ports of its own.")
	case dryRun && others == "":
		env.Out.Linef("It is a one-node cluster already. Nothing was changed.")
	case dryRun:
		env.Out.Linef("Recovering would drop %s, and lose whatever they acknowledged after that. Nothing was changed.", others)
	default:
		env.Out.Linef("It is now a one-node cluster, in epoch %d. Start it with `ferry serve`, and join new nodes; old ones rejoin by themselves.", view.Epoch)
	}
	cmdutil.PrintHeldTopics(env.Out, view.HeldTopics, "--held")
}
