package datadir

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A version covers the identity file and the layout of the whole folder. A folder keeps the first
// until it has more than shard 0.
const unsplitVersion, splitVersion = 1, 2

const magic = "ferry-data"

// identity is stored as lines of text, so that an operator can read it:
//
//	ferry-data 1
//	node 5c1f0e7a9b3d2c48
//	name broker-1
//	cluster 0d9e4b6a71c3f285
//	epoch 1
//	raft-log segments
//	successor 93d0c5e1f7a2b648
//	rejoining true
//	restored true
//	joining true
//	founder 7be2a90c41d6f853 broker-2 3 "10.0.0.2:8081" "10.0.0.2:8082" "1.4.0"
//	peer 7be2a90c41d6f853 broker-2 "10.0.0.2:8082"
//	crc32c 1a2b3c4d
//
// The first line holds the version, and the last a checksum of the lines above it.
// Both keep their form in every version. The cluster is empty until there is one, and
// the lines from successor on are left out unless they apply. A replica that has been deleted
// has only the line "deleted true" between those two.
type identity struct {
	split, deleted bool

	nodeID    string
	name      string
	clusterID string
	epoch     uint64
	raftLog   string
	// successor is the id that the node has asked, or may have asked, to go on under.
	successor string
	rejoining bool
	// restored says that a restore made the folder, and no node has run on it.
	restored bool
	joining  bool
	founders []*apipb.Member
	peers    []Peer
}

// founderLine has a founder's id, name, feature level, two addresses and version.
const founderLine = "founder %s %s %d %q %q %q"

// Peer is another member, as the node last knew it. A node that cannot read its
// state finds help by these.
type Peer struct{ ID, Name, Address string }

func (i identity) encode() []byte {
	if i.deleted {
		return summed(fmt.Appendf(nil, "%s %d\ndeleted true\n", magic, splitVersion))
	}
	version := unsplitVersion
	if i.split {
		version = splitVersion
	}
	text := fmt.Appendf(nil, "%s %d\nnode %s\nname %s\ncluster %s\nepoch %d\nraft-log %s\n",
		magic, version, i.nodeID, i.name, i.clusterID, i.epoch, i.raftLog)
	if i.successor != "" {
		text = fmt.Appendf(text, "successor %s\n", i.successor)
	}
	if i.rejoining {
		text = append(text, "rejoining true\n"...)
	}
	if i.restored {
		text = append(text, "restored true\n"...)
	}
	if i.joining {
		text = append(text, "joining true\n"...)
	}
	for _, f := range i.founders {
		text = fmt.Appendf(text, founderLine+"\n", f.Id, f.Name, f.FeatureLevel, f.Address, f.PeerAddress, f.Version)
	}
	for _, peer := range i.peers {
		text = fmt.Appendf(text, "peer %s %s %q\n", peer.ID, peer.Name, peer.Address)
	}
	return summed(text)
}

func summed(text []byte) []byte {
	return fmt.Appendf(slices.Clip(text), "crc32c %08x\n", disk.Checksum(0, text))
}

func isSummed(text []byte) bool {
	return bytes.Equal(summed(text[:max(bytes.LastIndex(text, []byte("crc32c ")), 0)]), text)
}

func parseIdentity(file string, text []byte) (identity, error) {
	if !bytes.HasPrefix(text, []byte(magic+" ")) {
		return identity{}, fault.New(apipb.Code_FAILED_PRECONDITION, "its %s file is not Ferry's; use an empty or new folder", file)
	}
	fields := map[string]string{}
	var peers []Peer
	var founders []*apipb.Member
	for line := range strings.SplitSeq(string(text), "\n") {
		key, value, _ := strings.Cut(line, " ")
		fields[key] = value
		if parts := strings.SplitN(value, " ", 3); key == "peer" && len(parts) == 3 {
			address, _ := strconv.Unquote(parts[2]) // The comparison below finds a bad one.
			peers = append(peers, Peer{ID: parts[0], Name: parts[1], Address: address})
		}
		if key == "founder" {
			f := &apipb.Member{}
			_, _ = fmt.Sscanf(line, founderLine, &f.Id, &f.Name, &f.FeatureLevel, &f.Address, &f.PeerAddress, &f.Version) // Likewise.
			founders = append(founders, f)
		}
	}
	version, err := strconv.ParseUint(fields[magic], 10, 64)
	if err == nil && version > splitVersion && isSummed(text) {
		return identity{}, fault.New(apipb.Code_UNSUPPORTED, "it has format version %d, and this binary reads up to %d; use a newer ferry", version, splitVersion)
	}
	epoch, _ := strconv.ParseUint(fields["epoch"], 10, 64) // Likewise.
	parsed := identity{
		split: version == splitVersion, deleted: fields["deleted"] == "true",
		nodeID: fields["node"], name: fields["name"], clusterID: fields["cluster"], epoch: epoch, raftLog: fields["raft-log"],
		successor: fields["successor"], rejoining: fields["rejoining"] == "true", restored: fields["restored"] == "true", peers: peers,
		joining: fields["joining"] == "true", founders: founders,
	}
	if !bytes.Equal(parsed.encode(), text) {
		return identity{}, fault.New(apipb.Code_DAMAGED, "its %s file fails its checksum; "+joinAgain, file)
	}
	return parsed, nil
}
