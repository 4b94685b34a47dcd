package serve

import (
	"context"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/devcluster"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
)

// DevCommand returns `ferry dev`.
func DevCommand(env *cmdutil.Env) *cobra.Command {
	var (
		settings devcluster.Config
		options  nodeOptions
		nodes    string
	)
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a ready cluster in this process", Args: cmdutil.CheckArgs,
		Long: `Run a ready cluster until SIGINT or SIGTERM. It is as durable as any other, and
comes back with its messages when started on the same folder. The first node takes
--listen and --http-listen; every other port is picked once and remembered.`,
		Example: cmdutil.Examples("ferry dev", "ferry dev --nodes 3 --data /tmp/ferry3"),
		RunE: env.Run(func(cmd *cobra.Command, _ []string) error {
			if err := config.ApplyEnv(cmdutil.OwnFlags(cmd), os.Getenv); err != nil {
				return cmdutil.Usage(err)
			}
			if settings.Dir == "" {
				return cmdutil.Usagef("--data is empty; name a folder")
			}
			if err := options.checkExposure(cmd.Context(), ""); err != nil {
				return err
			}
			settings.Nodes, _ = strconv.Atoi(nodes) // 0 if it was left out
			settings.Listen, settings.HTTPListen = options.listen, options.httpListen
			settings.Version, settings.Logger = env.Version, options.logger()
			settings.MemoryBytes = options.limitMemory()
			return runDev(cmd.Context(), env, settings)
		}),
	}
	cmd.Flags().SortFlags = false
	cmdutil.ChoiceFlag(cmd, &nodes, "nodes", "", "`N` nodes: 1, 3 or 5 (default: as many as the folder has, else 1)", "1", "3", "5")
	flagtype.Number(1, shardid.Limit).Var(cmd.Flags(), &settings.Shards, "shards", "1", "add shards until there are this many")
	flagtype.DirPath.Var(cmd.Flags(), &settings.Dir, "data", "./ferry-data", "the `DIR` that holds the cluster's data")
	options.addFlags(cmd, "error")
	return cmdutil.RejectFlags(cmd, append(cmdutil.ConnectionFlags, "json")...)
}

func runDev(ctx context.Context, env *cmdutil.Env, settings devcluster.Config) error {
	cluster, err := devcluster.Start(ctx, settings)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	env.Out.Linef("Ferry %s is ready: %s, with data in %s", env.Version, units.Count(len(cluster.Members), "node"), settings.Dir)
	env.Out.Linef("")
	table := env.Out.Table("NODE", "CLIENTS", "HTTP")
	for _, member := range cluster.Members {
		table.Row(member.Name, member.Address(), member.HTTPAddress())
	}
	table.Print()
	server := cmdutil.ServerFlag(cluster.Members[0].Address())
	env.Out.Linef("")
	env.Out.Linef("Point a RocketMQ client at a CLIENTS address, or try this in another terminal:")
	env.Out.Linef("  %s send orders hello --delay 3s%s", os.Args[0], server)
	env.Out.Linef("  %s receive orders --group billing --wait 10s%s", os.Args[0], server)
	env.Out.Linef("  %s cluster status%s", os.Args[0], server)
	if web := cluster.Members[0].HTTPAddress(); web != "" {
		env.Out.Linef("The console is at http://%s/", units.WithHost(web, "127.0.0.1"))
	}
	env.Out.Linef("Ctrl-C stops it.")
	// Keep serving even if the banner cannot be written.
	_ = env.Out.Flush()

	<-ctx.Done()
	return cluster.Close()
}
