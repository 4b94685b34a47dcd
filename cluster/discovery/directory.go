// Package discovery finds the other members after their addresses have changed, with no
// leader, and tells a node that has moved from a copy of its data folder.
//
// A node dials a member only where the cluster has recorded it, or where the member itself
// has just announced that it is. Gossiped addresses are used only as announce targets. So
// nodes that have moved find each other through any node that they can all reach.
// Everything here is safe for concurrent use.
package discovery

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// maxTargets bounds a round of announcements. A member has at most a few addresses in circulation.
const maxTargets = 4 * member.MaxSplitNodes

// Config is what a Directory needs.
type Config struct {
	Dir *datadir.Dir
	// Records returns the state machine's records of the members. It is nil in repair mode.
	Records   func() []*apipb.Member
	Timeouts  timeouts.Set
	Throttled hclog.Logger
}

// Directory is the one place to ask where a member is. It takes the first of these:
//
//  1. a recent announcement, since changing a record takes a quorum, which may need the
//     very node that has moved;
//  2. the member's record in the state machine;
//  3. the address in Raft's configuration, which serves until the record is applied.
//
// It also saves the addresses in the data folder's identity file, for a node that has lost
// its state in a crash or to damage.
type Directory struct {
	config Config
	// saving covers reading and replacing the folder's peers.
	saving *lifecycle.Lock

	mu sync.Mutex
	// announced is by member id.
	announced map[string]announcement
	// callers holds when each address was last announced, by a member or not: this
	// node may be too far behind to know.
	callers map[string]time.Time
}

type announcement struct {
	address string
	at      time.Time
}

// New returns a directory that has heard no announcement.
func New(config Config) *Directory {
	if config.Records == nil {
		config.Records = func() []*apipb.Member { return nil }
	}
	return &Directory{
		config: config, saving: lifecycle.NewLock("saving its peers"),
		announced: map[string]announcement{}, callers: map[string]time.Time{},
	}
}

// Record returns nil if the state machine has no member with this id.
func (d *Directory) Record(id string) *apipb.Member {
	for _, record := range d.config.Records() {
		if record.Id == id {
			return record
		}
	}
	return nil
}

// Named returns the record of the member with this name, or NOT_FOUND.
func (d *Directory) Named(name string) (*apipb.Member, error) {
	var names []string
	for _, record := range d.config.Records() {
		if record.Name == name {
			return record, nil
		}
		names = append(names, record.Name)
	}
	return nil, fault.New(apipb.Code_NOT_FOUND, "the cluster has no node named %s; its nodes are %s", fault.Quote(name), strings.Join(names, ", "))
}

// NameOf returns the id itself for a member that has no record.
func (d *Directory) NameOf(id string) string { return cmp.Or(d.Record(id).GetName(), id) }

// AddressOf returns the peer address to dial.
func (d *Directory) AddressOf(server member.Server) string {
	return cmp.Or(d.announcedAddress(server.ID), d.recordedAddress(server))
}

func (d *Directory) recordedAddress(server member.Server) string {
	if record := d.Record(server.ID); record != nil {
		return record.PeerAddress
	}
	return server.Address
}

// announcedAddress returns "" unless the member has announced itself lately.
func (d *Directory) announcedAddress(id string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last, found := d.announced[id]; found && time.Since(last.at) < d.config.Timeouts.Announcement() {
		return last.address
	}
	delete(d.announced, id)
	return ""
}

// NoteAnnouncement takes a caller's word for where it is. The address is dialled only if
// the caller is among the servers, since a removed node announces itself too.
func (d *Directory) NoteAnnouncement(caller *apipb.Member, servers member.Servers) {
	d.mu.Lock()
	if servers.Has(caller.Id) {
		d.announced[caller.Id] = announcement{caller.PeerAddress, time.Now()}
	}
	if d.forgetCallers(); len(d.callers) < maxTargets {
		d.callers[caller.PeerAddress] = time.Now()
	}
	d.mu.Unlock()
	if d.savedAddress(caller.Id) != "" {
		d.SavePeer(caller.Id, caller.PeerAddress)
	}
}

// Targets returns every address that the node has for the other servers and for its
// leader, stale or not, and those of its recent callers.
func (d *Directory) Targets(others member.Servers, leaderAddress string) []string {
	d.mu.Lock()
	d.forgetCallers()
	targets := slices.AppendSeq([]string{leaderAddress}, maps.Keys(d.callers))
	d.mu.Unlock()
	for _, peer := range d.config.Dir.Peers() {
		targets = append(targets, peer.Address)
	}
	for _, server := range others {
		targets = append(targets, d.AddressOf(server))
	}
	return distinct(targets)
}

func (d *Directory) forgetCallers() {
	maps.DeleteFunc(d.callers, func(_ string, called time.Time) bool { return time.Since(called) > d.config.Timeouts.Announcement() })
}

// distinct also drops the empty address.
func distinct(addresses []string) []string {
	slices.Sort(addresses)
	return slices.DeleteFunc(slices.Compact(addresses), func(address string) bool { return address == "" })
}
