package serve

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/units"
)

// httpAddress is a listen address, or "off".
var httpAddress = flagtype.New("H:P", func(text string) (string, error) {
	if text == "" || strings.EqualFold(text, "off") {
		return "", nil
	}
	return units.ParseListen(text)
})

// memorySize is a size of at least the minimum memory budget.
var memorySize = flagtype.New("SIZE", func(text string) (int64, error) {
	bytes, err := units.ParseSize(text)
	if err == nil && bytes < memory.LeastBytes {
		err = fmt.Errorf("%s is too little memory; give at least %s", units.FormatSize(uint64(bytes)), units.FormatSize(memory.LeastBytes))
	}
	return bytes, err
})

// nodeOptions are what serve and dev have in common.
type nodeOptions struct {
	listen, httpListen  string
	insecure            bool
	memory              int64
	logLevel, logFormat string
}

func (o *nodeOptions) addFlags(cmd *cobra.Command, logLevel string) {
	flags := cmd.Flags()
	flagtype.ListenAddress.Var(flags, &o.listen, "listen", cmdutil.DefaultListen, "address for RocketMQ clients and for this command")
	httpAddress.Var(flags, &o.httpListen, "http-listen", cmdutil.DefaultHTTPListen, "address for the HTTP API, the console, health checks and metrics, or off")
	flags.BoolVar(&o.insecure, "insecure", false, "listen beyond loopback, although the node is not secured")
	memorySize.Var(flags, &o.memory, "memory", "", "the memory budget of this process (default: its container's limit, else half of the machine's memory)")
	cmdutil.ChoiceFlag(cmd, &o.logLevel, "log-level", logLevel, "trace, debug, info, warn, error or off",
		"trace", "debug", "info", "warn", "error", "off")
	cmdutil.ChoiceFlag(cmd, &o.logFormat, "log-format", "text", "text, or json for an object a line", "text", "json")
}

// limitMemory sets Go's memory limit from the process's budget, and returns the budget.
func (o *nodeOptions) limitMemory() int64 {
	budget := cmp.Or(o.memory, memory.Default())
	memory.LimitProcess(budget)
	return budget
}

func (o *nodeOptions) logger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.LevelFromString(o.logLevel), JSONFormat: o.logFormat == "json", Output: os.Stderr})
}

// checkExposure rejects a non-loopback address for an unsecured node, unless --insecure is given.
func (o *nodeOptions) checkExposure(ctx context.Context, peerListen string) error {
	if o.insecure {
		return nil
	}
	for _, port := range [][2]string{{"listen", o.listen}, {"peer-listen", peerListen}, {"http-listen", o.httpListen}} {
		if flag, address := port[0], port[1]; address != "" && !isLoopback(ctx, units.Host(address)) {
			return cmdutil.Usagef("--%s %s is not a loopback address, and the node is not secured: whoever reaches it can read and delete everything. "+
				"Give `ferry serve` the --tls-cert, --tls-key and --peer-ca that `ferry cert init` makes, or pass --insecure on a network that you trust", flag, address)
		}
	}
	return nil
}

func isLoopback(ctx context.Context, host string) bool {
	if host == "" {
		return false
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return err == nil && !slices.ContainsFunc(addresses, func(address netip.Addr) bool { return !address.IsLoopback() })
}
