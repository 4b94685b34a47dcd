package cmdutil

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/units"
)

const (
	DefaultListen     = "127.0.0.1:8081"
	DefaultPeerListen = "127.0.0.1:8082"
	DefaultHTTPListen = "127.0.0.1:8083"
)

// ConnectionFlags mean nothing to a command that talks to no cluster.
var ConnectionFlags = []string{"server", "timeout", "ca", "access-key", "secret-file", "tls-cert", "tls-key"}

func (env *Env) AddGlobalFlags(flags *pflag.FlagSet) {
	flagtype.New("H:P,...", units.ParseAddresses).Var(flags, &env.Servers, "server", DefaultListen,
		"nodes to talk to; the first that answers is used (FERRY_SERVER)")
	flagtype.PositiveDuration.Var(flags, &env.Timeout, "timeout", "15s", "how long one call to the cluster may take (FERRY_TIMEOUT)")
	flags.BoolVar(&env.JSON, "json", false, "print JSON: one object, or one a line for a list")
	env.credentials.addFlags(flags)
}

// An Action is a command that talks to a cluster.
type Action func(ctx context.Context, cluster *client.Client, args []string) error

// Online completes a command with its action. Nothing connects until the first
// call, so an action can check its usage first.
func (env *Env) Online(cmd *cobra.Command, act Action) *cobra.Command {
	cmd.Args = CheckArgs
	cmd.Flags().SortFlags = false
	cmd.RunE = env.Run(func(cmd *cobra.Command, args []string) error {
		cluster, err := env.connect(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return act(cmd.Context(), cluster, args)
	})
	return cmd
}

func (env *Env) connect(cmd *cobra.Command) (*client.Client, error) {
	var flags []*pflag.Flag
	for _, name := range ConnectionFlags {
		flags = append(flags, cmd.Flag(name))
	}
	if err := config.ApplyEnv(flags, os.Getenv); err != nil {
		return nil, Usage(err)
	}
	return env.Dial(env.Servers...)
}

// Dial returns a client of the given servers, with the credentials and timeout of the global flags.
func (env *Env) Dial(servers ...string) (*client.Client, error) {
	settings, err := env.clientConfig(servers)
	if err != nil {
		return nil, err
	}
	return client.New(settings)
}

// DialWithoutUser is for nodes that may be in no cluster. It shows no user's key, since
// such a node cannot judge one, and would answer that it is unavailable.
func (env *Env) DialWithoutUser(servers ...string) (*client.Client, error) {
	settings, err := env.clientConfig(servers)
	if err != nil {
		return nil, err
	}
	settings.AccessKey, settings.Secret = "", ""
	return client.New(settings)
}

func (env *Env) clientConfig(servers []string) (client.Config, error) {
	settings := client.Config{Servers: servers, Timeout: env.Timeout}
	err := env.credentials.apply(&settings)
	return settings, err
}

// ServerFlag returns what a suggested command needs in order to reach a node.
func ServerFlag(listen string) string {
	address := units.WithHost(listen, "127.0.0.1")
	if address == DefaultListen && os.Getenv("FERRY_SERVER") == "" {
		return ""
	}
	return " --server " + address
}
