package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ferrymq/ferry/fsm"
	store "github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const fetchBytes = 1 << 20

// fetchFiles stages a sound copy of each file, from whichever peer has one. Replicas
// have the same indexes, and the same segments until one compacts. The checksum in
// this node's own manifest decides, so no peer is trusted.
func fetchFiles(ctx context.Context, dir *datadir.Dir, transport Transport, tuning Tuning, files []fsm.File) error {
	folder := stateFolder(dir)
	for _, file := range files {
		staged, failure := folder.IsStaged(file), errors.New("the cluster has no other node")
		for _, peer := range dir.Peers() {
			if !staged && !store.IsFull(failure) {
				failure = folder.Stage(file, &remoteFile{ctx: ctx, peer: transport.Peer(peer.ID, peer.Address), file: file, tuning: tuning}, dir.Reserve())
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
	ctx    context.Context
	peer   Peer
	file   fsm.File
	tuning Tuning
	offset int64
	unread []byte
}

func (r *remoteFile) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		transfer := time.Duration(min(r.file.Length-r.offset, fetchBytes)) * time.Second / slowestLink
		ctx, cancel := context.WithTimeout(r.ctx, r.tuning.answerTimeout()+transfer)
		defer cancel()
		answer, err := r.peer.Fetch(ctx, &peerpb.FetchRequest{Name: r.file.Name, Offset: r.offset, End: r.file.Length})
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

func (s service) Fetch(ctx context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	answer, err := supply(s.dir, request)
	// An index reaches its file only at a checkpoint, and the caller's may be newer.
	if fault.CodeOf(err) == apipb.Code_NOT_FOUND && request.Offset == 0 && s.Checkpoint(ctx) == nil {
		answer, err = supply(s.dir, request)
	}
	return answer, err
}

func supply(dir *datadir.Dir, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	if request.Offset < 0 || request.End <= request.Offset {
		return nil, malformed("it asks for bytes %d to %d", request.Offset, request.End)
	}
	data := make([]byte, min(request.End-request.Offset, fetchBytes))
	if err := stateFolder(dir).ReadFor(request.Name, request.Offset, request.End, data); err != nil {
		return nil, fault.New(apipb.Code_NOT_FOUND, "node %q has no such file: %v", dir.Name(), err)
	}
	return &peerpb.FetchResponse{Data: data}, nil
}
