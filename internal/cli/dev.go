package cli

import (
	"context"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/devcluster"
	"github.com/ferrymq/ferry/internal/cli/units"
)

func (a *app) devCommand() *cobra.Command {
	var (
		settings devcluster.Config
		options  nodeOptions
		nodes    string
	)
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a ready cluster in this process", Args: arguments,
		Long: `Run a ready cluster until SIGINT or SIGTERM. It is as durable as any other, and
comes back with its messages when started on the same folder. The first node takes
--listen and --http-listen; every other port is picked once and remembered.`,
		Example: examples("ferry dev", "ferry dev --nodes 3 --data /tmp/ferry3"),
		RunE: a.run(func(cmd *cobra.Command, _ []string) error {
			if err := config.ApplyEnv(ownFlags(cmd), os.Getenv); err != nil {
				return usageError{err}
			}
			if settings.Dir == "" {
				return usagef("--data is empty; name a folder")
			}
			if err := options.checkExposure(cmd.Context(), ""); err != nil {
				return err
			}
			settings.Nodes, _ = strconv.Atoi(nodes) // 0 if it was left out
			settings.Listen, settings.HTTPListen = options.listen, options.httpListen
			settings.Version, settings.Logger = a.version, options.logger()
			settings.MemoryBytes = options.limitMemory()
			return a.dev(cmd.Context(), settings)
		}),
	}
	cmd.Flags().SortFlags = false
	choiceFlag(cmd, &nodes, "nodes", "", "`N` nodes: 1, 3 or 5 (default: as many as the folder has, else 1)", "1", "3", "5")
	folderPath.flag(cmd.Flags(), &settings.Dir, "data", "./ferry-data", "the `DIR` that holds the cluster's data")
	options.addFlags(cmd, "error")
	return withoutFlags(cmd, append(connectionFlags, "json")...)
}

func (a *app) dev(ctx context.Context, settings devcluster.Config) error {
	cluster, err := devcluster.Start(ctx, settings)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	a.out.Linef("Ferry %s is ready: %s, with data in %s", a.version, counted(len(cluster.Members), "node"), settings.Dir)
	a.out.Linef("")
	table := a.out.Table("NODE", "CLIENTS", "HTTP")
	for _, member := range cluster.Members {
		table.Row(member.Name, member.Address(), member.HTTPAddress())
	}
	table.Print()
	server := serverFlag(cluster.Members[0].Address())
	a.out.Linef("")
	a.out.Linef("Point a RocketMQ 5 client at a CLIENTS address, or try this in another terminal:")
	a.out.Linef("  %s send orders hello --delay 3s%s", os.Args[0], server)
	a.out.Linef("  %s receive orders --group billing --wait 10s%s", os.Args[0], server)
	a.out.Linef("  %s cluster status%s", os.Args[0], server)
	if web := cluster.Members[0].HTTPAddress(); web != "" {
		a.out.Linef("The console is at http://%s/", units.WithHost(web, "127.0.0.1"))
	}
	a.out.Linef("Ctrl-C stops it.")
	// The cluster goes on serving though its greeting could not be written.
	_ = a.out.Flush()

	<-ctx.Done()
	return cluster.Close()
}
