// Package serve implements `ferry serve` and `ferry dev`.
package serve

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/units"
)

// Command returns `ferry serve`.
func Command(env *cmdutil.Env) *cobra.Command {
	var (
		settings   server.Config
		options    nodeOptions
		configFile string
		secretFile string
	)
	cmd := &cobra.Command{
		Use: "serve", Short: "Run one node of a cluster", Args: cmdutil.CheckArgs,
		Long: `Run one node until SIGINT or SIGTERM. On a used folder it rejoins its cluster.
On an empty one it forms or joins a cluster with the nodes of --join, or else waits
for "ferry cluster init" or "ferry cluster join".

Each flag can also be a variable (--peer-listen is FERRY_PEER_LISTEN) or a key in
the config file. A flag beats a variable, which beats the file.`,
		Example: cmdutil.Examples(
			"ferry serve --data /var/lib/ferry",
			"ferry serve --data n2 --name n2 --listen 127.0.0.1:8091 --peer-listen 127.0.0.1:8092 --http-listen 127.0.0.1:8093",
			"ferry serve --data /var/lib/ferry --listen 10.0.0.1:8081 --peer-listen 10.0.0.1:8082 --tls-cert 10.0.0.1.pem --tls-key 10.0.0.1-key.pem --peer-ca ca.pem",
			"ferry serve --data n1 --join 127.0.0.1:8081,127.0.0.1:8091,127.0.0.1:8101",
			"ferry serve --config ferry.toml"),
		RunE: env.Run(func(cmd *cobra.Command, _ []string) error {
			if err := fillFlags(cmd, &configFile); err != nil {
				return err
			}
			if settings.Dir == "" {
				return cmdutil.Usagef("--data is required: the folder in which this node keeps its messages")
			}
			if (settings.TLSCert == "") != (settings.TLSKey == "") {
				return cmdutil.Usagef("give --tls-cert and --tls-key together")
			}
			switch {
			case settings.PeerCA == "":
				if err := options.checkExposure(cmd.Context(), settings.PeerListen); err != nil {
					return err
				}
			case settings.TLSCert == "":
				return cmdutil.Usagef("--peer-ca needs --tls-cert and --tls-key; `ferry cert init` makes all three files")
			case options.insecure:
				return cmdutil.Usagef("--peer-ca secures the node, and --insecure says that it is not; give one")
			}
			if err := readAdminSecret(&settings, secretFile); err != nil {
				return err
			}
			settings.Listen, settings.HTTPListen = options.listen, options.httpListen
			settings.Version, settings.Logger = env.Version, options.logger()
			settings.Tuning.MemoryBytes = options.limitMemory()
			return runNode(cmd.Context(), env, settings)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flagtype.DirPath.Var(flags, &settings.Dir, "data", "", "the `DIR` that holds this node's data (required)")
	flags.StringVar(&settings.Name, "name", "", "this node's `NAME` (default: the one in the folder, else host name and peer port)")
	flags.StringVar(&configFile, "config", "", "a TOML `FILE` whose keys are these flags' names")
	options.addFlags(cmd, "info")
	flagtype.ListenAddress.Var(flags, &settings.PeerListen, "peer-listen", cmdutil.DefaultPeerListen, "address for the other nodes")
	flagtype.RemoteAddress.Var(flags, &settings.Advertise, "advertise", "", "where clients reach this node, if not at --listen")
	flagtype.RemoteAddress.Var(flags, &settings.PeerAdvertise, "peer-advertise", "", "where the other nodes reach it, if not at --peer-listen")
	flagtype.RemoteAddress.Var(flags, &settings.HTTPAdvertise, "http-advertise", "", "where browsers reach its console, if not at --http-listen")
	joinList.Var(flags, &settings.Join, "join", "", "the client addresses of the first nodes, the same on each; an empty node forms or joins their cluster")
	flagtype.RemoteAddress.Var(flags, &settings.ClassicAddress, "classic-address", "", "the one address that routes give classic clients, such as a load balancer's (default: the nodes' own)")
	flagtype.Duration.Var(flags, &settings.ClassicLinger, "classic-linger", server.DefaultClassicLinger.String(), "how long a stopping node serves on while its classic clients move to others")
	flagtype.FilePath.Var(flags, &settings.TLSCert, "tls-cert", "", "a PEM `FILE` with this node's certificate; it is read again when it changes")
	flagtype.FilePath.Var(flags, &settings.TLSKey, "tls-key", "", "a PEM `FILE` with that certificate's key")
	flagtype.FilePath.Var(flags, &settings.PeerCA, "peer-ca", "", "secure the node: peers need a certificate from the authority in this `FILE`, and callers a credential")
	flagtype.FilePath.Var(flags, &secretFile, "admin-secret-file", "", "a `FILE` with the secret of the user admin, which a secured cluster makes as it forms by --join")
	flags.BoolVar(&settings.PublicMetrics, "public-metrics", false, "serve /metrics with no credential, although the node is secured")
	flagtype.Number(1, 1_000_000).Var(flags, &settings.MaxConnections, "max-connections", "", "the most connections that the client port holds (default: 10000, or one for each 256KiB of --memory if that is fewer)")
	cmdutil.ChoiceFlag(cmd, &settings.RaftLog, "raft-log", "", "the store for Raft's log: segments or bolt (default: the folder's, else segments)", datadir.SegmentLog, datadir.BoltLog)
	flagtype.PositiveDuration.Var(flags, &settings.Tuning.ElectionTimeout, "election-timeout", "", "silence from the leader after which the others check on it (default 250ms)")
	flagtype.Size.Var(flags, &settings.Tuning.CheckpointBytes, "checkpoint-bytes", "", "Raft log written between checkpoints (default: 64MiB, or a quarter of --memory if that is less)")
	flagtype.Size.Var(flags, &settings.Tuning.TrailingBytes, "trailing-bytes", "", "Raft log kept behind a checkpoint, for slow followers (default 64MiB)")
	flagtype.Size.Var(flags, &settings.Tuning.SegmentBytes, "segment-bytes", "", "size of each commit log file (default 64MiB)")
	flagtype.PositiveDuration.Var(flags, &settings.Tuning.ScrubEvery, "scrub-every", "", "time between checks of all this node's files (default 24h)")
	flags.StringVar(&settings.ConsoleHosts, "console-hosts", "", "more host `NAMES`, with commas between, by which an unsecured node's HTTP API and console may be reached")
	flags.BoolVar(&settings.Profiles, "pprof", false, "serve Go's profiles under /debug/pprof/ on the HTTP port")
	return cmdutil.RejectFlags(cmd, "server", "timeout", "json", "ca", "access-key", "secret-file")
}

// fillFlags fills unset flags from the environment, and then from the config file, which the
// environment may name.
func fillFlags(cmd *cobra.Command, configFile *string) error {
	flags := cmdutil.OwnFlags(cmd)
	if err := config.ApplyEnv(flags, os.Getenv); err != nil {
		return cmdutil.Usage(err)
	}
	if *configFile == "" {
		return nil
	}
	content, err := os.ReadFile(*configFile)
	if err != nil {
		return fmt.Errorf("cannot read the config file: %w", err)
	}
	flags = slices.DeleteFunc(flags, func(flag *pflag.Flag) bool { return flag.Name == "config" })
	if err := config.ApplyTOML(flags, content); err != nil {
		return cmdutil.Usagef("%s: %w", *configFile, err)
	}
	return nil
}

func runNode(ctx context.Context, env *cmdutil.Env, settings server.Config) error {
	if err := hookFaults(ctx, &settings); err != nil {
		return err
	}
	running, err := server.Start(settings)
	if err != nil {
		return err
	}
	if identity, err := identify(ctx, env, running); err == nil {
		env.Out.Linef("Node %s is running: clients %s, peers %s, HTTP %s", identity.GetMember().GetName(),
			running.Address(), running.PeerAddress(), cmp.Or(running.HTTPAddress(), "off"))
		if identity.ClusterId == "" && identity.JoinsItself {
			env.Out.Linef("It is in no cluster yet, and will form or join one with %s.", strings.Join(settings.Join, ", "))
		} else if identity.ClusterId == "" {
			env.Out.Linef("It is in no cluster yet. Start one, or add the node to one:")
			tlsFlags := ""
			if settings.PeerCA != "" {
				tlsFlags = fmt.Sprintf(" --ca %s --tls-cert %s --tls-key %s", settings.PeerCA, settings.TLSCert, settings.TLSKey)
			}
			env.Out.Linef("  ferry cluster init%s%s", cmdutil.ServerFlag(running.Address()), tlsFlags)
			env.Out.Linef("  ferry cluster join %s --server MEMBER:PORT%s", units.WithHost(identity.GetMember().GetAddress(), "127.0.0.1"), tlsFlags)
		}
		// Keep serving even if the banner cannot be written.
		_ = env.Out.Flush()
	}
	<-ctx.Done()
	leaveRoutes(running)
	running.Linger()
	return running.Close()
}

// leaveRoutes lets a second signal end the wait for classic clients, and not the process.
func leaveRoutes(running *server.Node) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	running.LeaveRoutes(ctx)
}

// identify waits until the node takes clients. A repair may begin at any moment of a start, as
// when a peer tells of a recovery.
func identify(ctx context.Context, env *cmdutil.Env, running *server.Node) (*apipb.Identity, error) {
	if running.Admin() == nil {
		env.Out.Linef("The node needs repair. It takes clients once it has been repaired from its peers.")
		_ = env.Out.Flush()
	}
	admin, err := running.AwaitAdmin(ctx)
	if err != nil {
		return nil, err
	}
	return admin.Identify(ctx, &apipb.Empty{})
}
