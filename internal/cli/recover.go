package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/node"
)

type recoveryView struct {
	Name      string   `json:"name"`
	ClusterID string   `json:"cluster_id"`
	DryRun    bool     `json:"dry_run"`
	Epoch     uint64   `json:"epoch"`
	LastTerm  uint64   `json:"last_term"`
	LastIndex uint64   `json:"last_index"`
	LastEntry string   `json:"last_entry,omitempty"`
	Dropped   []string `json:"dropped"`
}

func (a *app) recoverCommand() *cobra.Command {
	var (
		dir    string
		dryRun bool
	)
	cmd := &cobra.Command{
		Use: "recover", Short: "Offline: make one survivor a cluster, after a majority is lost for good", Args: arguments,
		Long: `Make a stopped node a one-node cluster that keeps all of that node's history.
Use it only when a majority of the voters is lost for good: whatever they
acknowledged and this node lacks is lost.

Stop every survivor, and compare their dry runs. Recover the one with the highest
term, and then the highest index. Any other old node that meets it, even a majority,
sets its own history aside and rejoins by itself.`,
		Example: examples("ferry cluster recover --data /var/lib/ferry --dry-run", "ferry cluster recover --data /var/lib/ferry"),
		RunE: a.run(func(cmd *cobra.Command, _ []string) error {
			if dir == "" {
				return usagef("--data is required: the folder of the stopped node to recover from")
			}
			result, err := node.Recover(cmd.Context(), dir, a.version, dryRun)
			if err == nil {
				a.reportRecovery(result, dryRun)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&dir, "data", "", "the stopped node's `DIR` (required)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the folder and say what would be kept, but change nothing")
	return a.offline(cmd)
}

func (a *app) reportRecovery(result node.Recovered, dryRun bool) {
	view := recoveryView{
		Name: result.Name, ClusterID: result.ClusterID, DryRun: dryRun, Epoch: result.Epoch,
		LastTerm: result.LastTerm, LastIndex: result.LastIndex, Dropped: orEmpty(result.Dropped),
	}
	written := ""
	if !result.LastEntry.IsZero() {
		view.LastEntry = units.FormatTime(result.LastEntry.UnixMilli())
		written = ", written at " + view.LastEntry
	}
	if a.json {
		a.out.JSON(view)
		return
	}
	a.out.Linef("%s has the history up to term %d, index %d%s.", view.Name, view.LastTerm, view.LastIndex, written)
	others := strings.Join(view.Dropped, ", ")
	switch {
	case dryRun && others == "":
		a.out.Linef("It is a one-node cluster already. Nothing was changed.")
	case dryRun:
		a.out.Linef("Recovering would drop %s, and lose whatever they acknowledged after that. Nothing was changed.", others)
	default:
		a.out.Linef("It is now a one-node cluster, in epoch %d. Start it with `ferry serve`, and join new nodes; old ones rejoin by themselves.", view.Epoch)
	}
}
