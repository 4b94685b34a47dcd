package cmdutil

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/units"
)

// The default addresses of a node.
const (
	DefaultListen     = "127.0.0.1:8081"
	DefaultPeerListen = "127.0.0.1:8082"
	DefaultHTTPListen = "127.0.0.1:8083"
)

// ConnectionFlags are the global flags that only online commands use.
var ConnectionFlags = []string{"server", "timeout", "ca", "access-key", "secret-file", "tls-cert", "tls-key"}

// AddGlobalFlags registers the flags that every command inherits.
func (env *Env) AddGlobalFlags(flags *pflag.FlagSet) {
	flagtype.New("H:P,...", units.ParseAddresses).Var(flags, &env.Servers, "server", DefaultListen,
		"nodes to talk to; the first that answers is used (FERRY_SERVER)")
	flagtype.PositiveDuration.Var(flags, &env.Timeout, "timeout", "15s", "how long one call to the cluster may take (FERRY_TIMEOUT)")
	flags.BoolVar(&env.JSON, "json", false, "print JSON: one object, or one a line for a list")
	env.credentials.addFlags(flags)
}

// An Action is the body of a command that talks to a cluster.
type Action func(ctx context.Context, cluster *adminclient.Client, args []string) error

// Online sets cmd to run act with a cluster client. The client connects on its first call, so act
// can validate its arguments first.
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

// GoClient returns the public client on an Action's connection, with which it ends.
func (env *Env) GoClient(ctx context.Context, cluster *adminclient.Client) *client.Client {
	c, _ := client.Connect(adminclient.NewContext(ctx, cluster), client.Config{Timeout: env.Timeout}) // With no need to dial, it cannot fail.
	return c
}

func (env *Env) connect(cmd *cobra.Command) (*adminclient.Client, error) {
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
func (env *Env) Dial(servers ...string) (*adminclient.Client, error) {
	settings, err := env.clientConfig(servers)
	if err != nil {
		return nil, err
	}
	return adminclient.New(settings)
}

// DialWithoutUser is Dial without the user's access key, for nodes that may be unjoined. Such a
// node has no users to check a key against, and would answer UNAVAILABLE.
func (env *Env) DialWithoutUser(servers ...string) (*adminclient.Client, error) {
	settings, err := env.clientConfig(servers)
	if err != nil {
		return nil, err
	}
	settings.AccessKey, settings.Secret = "", ""
	return adminclient.New(settings)
}

func (env *Env) clientConfig(servers []string) (adminclient.Config, error) {
	settings := adminclient.Config{Servers: servers, Timeout: env.Timeout, UserAgent: "ferry-cli/" + env.Version}
	err := env.credentials.apply(&settings)
	return settings, err
}

// ServerFlag returns the --server flag that a suggested command needs to reach a node, or "" if
// the default reaches it.
func ServerFlag(listen string) string {
	address := units.WithHost(listen, "127.0.0.1")
	if address == DefaultListen && os.Getenv("FERRY_SERVER") == "" {
		return ""
	}
	return " --server " + address
}
