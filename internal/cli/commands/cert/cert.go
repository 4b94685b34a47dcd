// Package cert implements `ferry cert`.
package cert

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/internal/units"
)

// Command returns `ferry cert`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("cert", "Make the certificates that secure a cluster",
		issuingCommand(env, certs.Init, true, &cobra.Command{
			Use: "init DIR", Short: "Make an authority, and a certificate for each host",
			Long: `Make DIR/ca.pem and ca-key.pem, and HOST.pem and HOST-key.pem for each host. It
overwrites nothing, so it is safe to repeat. Give each node ca.pem and its own two
files, and clients ca.pem. Keep ca-key.pem off the nodes.`,
			Example: cmdutil.Examples("ferry cert init certs --host 10.0.0.1 --host 10.0.0.2 --host 10.0.0.3 --alias ferry.internal"),
		}),
		issuingCommand(env, certs.Add, true, &cobra.Command{
			Use: "add DIR", Short: "Make a certificate for one more host",
			Long:    "Make a certificate for one more host. It also names the hosts that DIR's others do.",
			Example: cmdutil.Examples("ferry cert add certs --host 10.0.0.4"),
		}),
		issuingCommand(env, certs.Renew, false, &cobra.Command{
			Use: "renew DIR", Short: "Replace every host's certificate and key",
			Long: `Replace every host's certificate and key in DIR, under the same authority. Copy them
over the nodes' own, which take them up within a second, with no restart.`,
			Example: cmdutil.Examples("ferry cert renew certs"),
		}))
}

type certView struct {
	Host    string `json:"host"`
	Cert    string `json:"cert"`
	Key     string `json:"key"`
	CA      string `json:"ca"`
	Expires string `json:"expires"`
	// Already is true if the files were there before the command.
	Already bool `json:"already"`
}

func (c certView) Cells() []any {
	return []any{c.Host, c.Cert, c.Key, c.Expires, map[bool]string{true: "kept", false: "made"}[c.Already]}
}

func issuingCommand(env *cmdutil.Env, issue func(certs.Order) ([]certs.Issued, error), takesHosts bool, cmd *cobra.Command) *cobra.Command {
	var order certs.Order
	flags := cmd.Flags()
	flags.SortFlags = false
	if takesHosts {
		flags.StringSliceVar(&order.Hosts, "host", nil, "a node's `HOST` name or IP address; repeat it for each (required)")
	}
	flags.StringSliceVar(&order.Aliases, "alias", nil, "one more `HOST` that the certificates name, such as a load balancer's")
	flagtype.PositiveDuration.Var(flags, &order.Life, "valid-for", "1095d", "how long the hosts' certificates last")
	cmd.Args = cmdutil.CheckArgs
	cmd.RunE = env.Run(func(_ *cobra.Command, args []string) (err error) {
		if err := cmdutil.CheckPathArg(args[0]); err != nil {
			return err
		}
		if takesHosts && len(order.Hosts) == 0 {
			return cmdutil.Usagef("--host is required: the name or IP address at which a node is reached")
		}
		for _, hosts := range [][]string{order.Hosts, order.Aliases} {
			for i := range hosts {
				if hosts[i], err = certs.ParseHost(hosts[i]); err != nil {
					return cmdutil.Usage(err)
				}
			}
		}
		order.Dir = filepath.Clean(args[0])
		issued, err := issue(order)
		if err != nil {
			return err
		}
		var rows []cmdutil.Row
		for _, one := range issued {
			rows = append(rows, certView{one.Host, one.Cert, one.Key, one.CA, units.FormatTime(one.Expires.UnixMilli()), one.Kept})
		}
		if err := env.PrintRows(env.Out.Table("HOST", "CERTIFICATE", "KEY", "EXPIRES", "FILES"), rows); err != nil || !takesHosts {
			return err
		}
		env.Note("Start each node with its own files: ferry serve ... --tls-cert %s --tls-key %s --peer-ca %s", issued[0].Cert, issued[0].Key, issued[0].CA)
		return nil
	})
	return cmdutil.RejectFlags(cmd, cmdutil.ConnectionFlags...)
}
