package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const fetchBytes = 1 << 20

// fetchFiles stages an intact copy of each file, from whichever peer has one. Replicas
// have the same indexes, and the same segments until one compacts. The checksum in
// this node's own manifest decides, so no peer is trusted.
func fetchFiles(ctx context.Context, config Config, files []snapshot.File) error {
	folder := layout.State(config.Dir)
	for _, file := range files {
		staged, failure := folder.IsStaged(file), errors.New("the cluster has no other node")
		for _, other := range config.Peers() {
			if !staged && !disk.IsFull(failure) {
				failure = folder.Stage(file, &remoteFile{ctx: ctx, from: config.Transport.Peer(other.ID, other.Address), file: file, timeout: config.Timeouts.RPC()}, config.Dir.Reserve())
				staged = failure == nil
			}
		}
		if !staged {
			return fmt.Errorf("no peer gave a sound copy of %s: %w", file.Name, failure)
		}
	}
	return nil
}

// remoteFile reads a peer's counterpart of a file.
type remoteFile struct {
	ctx     context.Context
	from    rpc.Peer
	file    snapshot.File
	timeout time.Duration
	offset  int64
	unread  []byte
}

func (r *remoteFile) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		ctx, cancel := context.WithTimeout(r.ctx, r.timeout+timeouts.Transfer(min(r.file.Length-r.offset, fetchBytes)))
		defer cancel()
		answer, err := r.from.Fetch(ctx, &peerpb.FetchRequest{Name: r.file.Name, Offset: r.offset, End: r.file.Length})
		if err != nil {
			return 0, err
		}
		if len(answer.Data) == 0 {
			return 0, io.ErrUnexpectedEOF
		}
		r.unread, r.offset = answer.Data, r.offset+int64(len(answer.Data))
	}
	count := copy(into, r.unread)
	r.unread = r.unread[count:]
	return count, nil
}

// ServeFetch answers a peer that needs a copy of a file, whether or not this node is open.
func ServeFetch(dir *datadir.Dir, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	if request.Offset < 0 || request.End <= request.Offset {
		return nil, rpc.Malformed("it asks for bytes %d to %d", request.Offset, request.End)
	}
	data := make([]byte, min(request.End-request.Offset, fetchBytes))
	if err := layout.State(dir).ReadFor(request.Name, request.Offset, request.End, data); err != nil {
		return nil, fault.New(apipb.Code_NOT_FOUND, "node %q has no such file: %v", dir.Name(), err)
	}
	return &peerpb.FetchResponse{Data: data}, nil
}
