package serve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/units"
)

// joinList refuses a repeat, which would form a smaller cluster than was meant. A folded YAML or
// TOML string may have line breaks between the addresses.
var joinList = flagtype.New(flagtype.AddressList, func(text string) ([]string, error) {
	addresses, err := units.ParseAddresses(strings.Join(strings.Fields(strings.ToLower(text)), " "))
	if len(addresses) > member.MaxNodes {
		return nil, fmt.Errorf("it lists %d nodes, and a cluster has at most %d", len(addresses), member.MaxNodes)
	}
	for i, address := range addresses {
		if slices.Contains(addresses[:i], address) {
			return nil, fmt.Errorf("it lists %s twice; list each node once", address)
		}
		if units.WithHost(address, "") != address {
			return nil, fmt.Errorf("%s means every interface; list the address at which the other nodes reach that node", address)
		}
	}
	return addresses, err
})

func readAdminSecret(settings *server.Config, path string) (err error) {
	switch {
	case path == "":
		return nil
	case settings.PeerCA == "":
		return cmdutil.Usagef("--admin-secret-file needs --peer-ca; a node that is not secured asks nobody for a secret")
	case len(settings.Join) == 0:
		return cmdutil.Usagef("--admin-secret-file needs --join; without that, `ferry cluster init` makes the administrator")
	}
	if settings.AdminSecret, err = cmdutil.ReadSecret("admin-secret-file", path); err != nil {
		return cmdutil.Usage(err)
	}
	if access.CheckSecret(settings.AdminSecret) != nil {
		return cmdutil.Usagef("the secret in --admin-secret-file has %d bytes; use %d to %d of printable ASCII, as from `openssl rand -hex 16`",
			len(settings.AdminSecret), access.ShortestSecret, access.LongestSecret)
	}
	return nil
}
