package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/units"
)

const (
	defaultListen     = "127.0.0.1:8081"
	defaultPeerListen = "127.0.0.1:8082"
	defaultHTTPListen = "127.0.0.1:8083"
)

// connectionFlags mean nothing to a command that talks to no cluster.
var connectionFlags = []string{"server", "timeout", "ca", "access-key", "secret-file", "tls-cert", "tls-key"}

func (a *app) addClientFlags(flags *pflag.FlagSet) {
	newKind("H:P,...", units.ParseAddresses).flag(flags, &a.servers, "server", defaultListen,
		"nodes to talk to; the first that answers is used (FERRY_SERVER)")
	positiveDuration.flag(flags, &a.timeout, "timeout", "15s", "how long one call to the cluster may take (FERRY_TIMEOUT)")
	flags.BoolVar(&a.json, "json", false, "print JSON: one object, or one a line for a list")
	a.credentials.addFlags(flags)
}

// An action is a command that talks to a cluster.
type action func(ctx context.Context, cluster *client.Client, args []string) error

// online completes a command with its action. Nothing connects until the first
// call, so an action can check its usage first.
func (a *app) online(cmd *cobra.Command, act action) *cobra.Command {
	cmd.Args = arguments
	cmd.Flags().SortFlags = false
	cmd.RunE = a.run(func(cmd *cobra.Command, args []string) error {
		cluster, err := a.connect(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return act(cmd.Context(), cluster, args)
	})
	return cmd
}

func (a *app) connect(cmd *cobra.Command) (*client.Client, error) {
	var flags []*pflag.Flag
	for _, name := range connectionFlags {
		flags = append(flags, cmd.Flag(name))
	}
	if err := config.ApplyEnv(flags, os.Getenv); err != nil {
		return nil, usageError{err}
	}
	return a.dial(a.servers...)
}

func (a *app) dial(servers ...string) (*client.Client, error) {
	settings := client.Config{Servers: servers, Timeout: a.timeout}
	if err := a.credentials.fill(&settings); err != nil {
		return nil, err
	}
	return client.New(settings)
}

// dialNewcomer is for nodes that may be in no cluster. It shows no user's key, since
// such a node cannot judge one, and would answer that it is unavailable.
func (a *app) dialNewcomer(servers ...string) (*client.Client, error) {
	settings := client.Config{Servers: servers, Timeout: a.timeout}
	if err := a.credentials.fill(&settings); err != nil {
		return nil, err
	}
	settings.AccessKey, settings.Secret = "", ""
	return client.New(settings)
}
