package cluster

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type recoveryView struct {
	Name       string   `json:"name"`
	ClusterID  string   `json:"cluster_id"`
	Shard      string   `json:"shard,omitempty"`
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
	var from string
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

In a split cluster, --shard names the one shard, or the catalog, that has lost its
majority. The other nodes run on, and the shard grows back by itself. If none of
its replicas is left, start it again on any stopped node, --from a backup or --empty.

With --separate, and always for a folder from set-aside/, the result is a new cluster
that has nothing to do with the old one, which may go on running.`,
		Example: cmdutil.Examples("ferry cluster recover --data /var/lib/ferry --dry-run", "ferry cluster recover --data /var/lib/ferry",
			"ferry cluster recover --data /var/lib/ferry --shard 2", "ferry cluster recover --data /var/lib/ferry --shard 2 --from monday.ferry"),
		RunE: env.Run(func(cmd *cobra.Command, _ []string) error {
			if request.Dir == "" {
				return cmdutil.Usagef("--data is required: the folder of the stopped node to recover from")
			}
			if err := config.ApplyEnv([]*pflag.Flag{cmd.Flag("ca"), cmd.Flag("tls-cert"), cmd.Flag("tls-key")}, os.Getenv); err != nil {
				return cmdutil.Usage(err)
			}
			request.Version, request.Certs = env.Version, env.CertFiles()
			switch {
			case from != "" && request.Empty:
				return cmdutil.Usagef("a shard starts either --from a backup or --empty; give one of them")
			case (from != "" || request.Empty) && (request.Shard == nil || request.Separate):
				return cmdutil.Usagef("--from and --empty need --shard, and do not go with --separate")
			case from != "":
				file, err := os.Open(from)
				if err != nil {
					return fmt.Errorf("cannot read the backup: %w", err)
				}
				defer func() { _ = file.Close() }() // It was only read.
				if request.Backup, err = archive.NewReader(file); err != nil {
					return fmt.Errorf("cannot use %s: %w", from, err)
				}
			}
			result, err := server.Recover(cmd.Context(), request)
			if err == nil {
				reportRecovery(env, result, request)
			}
			return err
		}),
	}
	flagtype.DirPath.Var(cmd.Flags(), &request.Dir, "data", "", "the stopped node's `DIR` (required)")
	flagtype.New("ID", parseGroup).OptionalVar(cmd.Flags(), &request.Shard, "shard", "in a split cluster: the shard's `ID`, or catalog")
	flagtype.FilePath.Var(cmd.Flags(), &from, "from", "", "start a shard that has no replica left from its part of the backup `FILE`")
	cmd.Flags().BoolVar(&request.Empty, "empty", false, "start a shard that has no replica left with its topics, and none of its messages")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "check the folder and say what would be kept, but change nothing")
	cmd.Flags().BoolVar(&request.Separate, "separate", false, "make a new cluster that no old node joins, to read a copy of a folder")
	cmd.Flags().BoolVar(&request.HoldTimers, "hold-timers", true, "pause firing in each topic that has timers, until you resume it; =false lets them fire")
	return cmdutil.HideFlags(cmd, "server", "timeout", "access-key", "secret-file")
}

func parseGroup(text string) (uint32, error) {
	if text == shardid.Label(shardid.Catalog) {
		return shardid.Catalog, nil
	}
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id >= shardid.Limit {
		return 0, fmt.Errorf("%s is no shard; give an id from 0 to %d, or catalog", fault.Quote(text), shardid.Limit-1)
	}
	return uint32(id), nil
}

func reportRecovery(env *cmdutil.Env, result server.Recovered, request server.RecoverConfig) {
	dryRun := request.DryRun
	view := recoveryView{
		Name: result.Name, ClusterID: result.ClusterID, DryRun: dryRun, Separate: result.Separate, Epoch: result.Epoch,
		LastTerm: result.LastTerm, LastIndex: result.LastIndex, Dropped: views.OrEmpty(result.Dropped), HeldTopics: views.OrEmpty(result.HeldTopics),
	}
	written := ""
	if !result.LastEntry.IsZero() {
		view.LastEntry = units.FormatTime(result.LastEntry.UnixMilli())
		written = ", written at " + view.LastEntry
	}
	if result.Shard != nil {
		view.Shard = shardid.Label(*result.Shard)
	}
	if env.JSON {
		env.Out.JSON(view)
		return
	} else if result.Shard != nil {
		printGroupRecovery(env, view, request, written)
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

func printGroupRecovery(env *cmdutil.Env, view recoveryView, request server.RecoverConfig, written string) {
	group := shardid.Name(*request.Shard)
	switch {
	case request.Empty:
		env.Out.Linef("No node that is up has a replica of %s. Starting it empty gives up all its messages, timers and schedules.", group)
	case request.Backup != nil:
		env.Out.Linef("No node that is up has a replica of %s. The backup has it as of %s, and what it acknowledged later is lost.",
			group, units.FormatTime(request.Backup.Header.TakenMs))
	default:
		env.Out.Linef("%s has the history of %s up to term %d, index %d%s.", view.Name, group, view.LastTerm, view.LastIndex, written)
	}
	switch {
	case view.DryRun && len(view.Dropped) > 0:
		env.Out.Linef("Recovering would drop its replicas on %s, and lose whatever they acknowledged after that. Nothing was changed.", strings.Join(view.Dropped, ", "))
	case view.DryRun:
		env.Out.Linef("Nothing was changed.")
	default:
		env.Out.Linef("%s now has the only replica of %s, in epoch %d. Start it with `ferry serve`, and run `ferry cluster remove` for each node that is lost.",
			view.Name, group, view.Epoch)
	}
	cmdutil.PrintHeldTopics(env.Out, view.HeldTopics, "--held")
}
