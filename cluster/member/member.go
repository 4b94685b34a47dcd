// Package member describes the nodes of a cluster. A member is in two places: Raft's
// configuration says who replicates and votes, and a record in the state machine gives
// its name, addresses and version. The record is added first and removed last, so a
// change that was interrupted can always be found by name, and repeated.
package member

import (
	"net"
	"strconv"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// MaxNodes is the most members of a cluster that has not been split.
	MaxNodes = 15
	// MaxSplitNodes is the most members of a cluster that has.
	MaxSplitNodes = 64
	// CatalogVoters is the most voters in the catalog. Its other members are learners.
	CatalogVoters = 5
)

// FirstEpoch is the history epoch of a cluster that has never been recovered.
const FirstEpoch = 1

const fieldBytes = 300

// Check refuses a record that no node could have.
func Check(record *apipb.Member) error {
	if !datadir.IsID(record.GetId()) {
		return fault.New(apipb.Code_BAD_REQUEST, "%s is not a node id", fault.Quote(record.GetId()))
	}
	if err := datadir.CheckName(record.Name); err != nil {
		return err
	}
	for _, field := range []string{record.Address, record.PeerAddress, record.Version} {
		if len(field) > fieldBytes || !utf8.ValidString(field) {
			return fault.New(apipb.Code_BAD_REQUEST, "node %q describes itself with %s; an address or version is text of at most %d bytes",
				record.Name, fault.Quote(field), fieldBytes)
		}
	}
	_, port, _ := net.SplitHostPort(record.PeerAddress)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "node %q has the peer address %s, which is not HOST:PORT; check its --peer-advertise",
			record.Name, fault.Quote(record.PeerAddress))
	}
	return nil
}
