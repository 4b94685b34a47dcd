package fsm

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// epoch is the stamp at which every test starts.
const epoch = 1_800_000_000_000

// rig plays Raft for one replica: it keeps the log, the newest snapshot and the time.
type rig struct {
	*FSM
	t        testing.TB
	dir      string
	segment  int64
	disk     *failingDisk
	logged   *syncBuffer
	set      *metrics.Set
	now      int64
	term     uint64
	entries  []proposal.Entry
	snapshot []byte
	// forked says that the log alone no longer gives the state.
	forked bool
	// applied counts the commands that succeeded, by kind.
	applied map[reflect.Type]int
}

func newRig(t testing.TB, segmentBytes int64) *rig {
	r := &rig{
		t: t, dir: t.TempDir(), segment: segmentBytes, now: epoch, term: 1,
		disk: &failingDisk{}, logged: &syncBuffer{}, set: metrics.New(), applied: map[reflect.Type]int{},
	}
	r.open()
	t.Cleanup(func() { r.must(r.Close()) })
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) config() Config {
	return Config{
		Dir: r.dir, Manifest: r.snapshot, SegmentBytes: r.segment, Disk: r.disk, Metrics: r.set,
		Logger: hclog.New(&hclog.LoggerOptions{Output: r.logged}),
	}
}

func (r *rig) open() {
	r.t.Helper()
	var err error
	r.FSM, err = Open(r.config())
	r.must(err)
}

// pack proposes commands as one entry, and does not commit it.
func (r *rig) pack(commands ...*statepb.Command) (*proposal.Batch, []*proposal.Request) {
	r.t.Helper()
	requests := make([]*proposal.Request, len(commands))
	for i, command := range commands {
		encoded, err := Encode(command)
		r.must(err)
		requests[i] = proposal.NewRequest(encoded)
	}
	return r.inFlight.Pack(r.now, requests), requests
}

func (r *rig) commit(batch *proposal.Batch) error {
	entry := proposal.Entry{Index: uint64(len(r.entries) + 1), Term: r.term, Data: batch.Data()}
	r.entries = append(r.entries, entry)
	return r.Apply([]proposal.Entry{entry})
}

func (r *rig) try(command *statepb.Command) (*statepb.Result, error) {
	r.t.Helper()
	batch, requests := r.pack(command)
	r.must(r.commit(batch))
	result, err := r.wait(requests[0])
	if err == nil {
		r.wantReplayable(command, result)
		// A few of each kind are enough, and keep the long tests quick.
		kind := reflect.TypeOf(command.Kind)
		if r.applied[kind]++; r.applied[kind] <= 8 {
			r.wantCatalogStored(command)
		}
	}
	return result, err
}

func (r *rig) wait(request *proposal.Request) (*statepb.Result, error) {
	outcome, err := request.Wait(r.t.Context())
	result, _ := outcome.(*statepb.Result)
	return result, err
}

func (r *rig) do(command *statepb.Command) *statepb.Result {
	r.t.Helper()
	result, err := r.try(command)
	r.must(err)
	return result
}

// checkpoint runs between in the gap between capture and persist.
func (r *rig) checkpoint(between ...func()) []byte {
	r.t.Helper()
	checkpoint, err := r.Checkpoint()
	r.must(err)
	defer checkpoint.Release()
	for _, step := range between {
		step()
	}
	r.snapshot, err = checkpoint.Persist()
	r.must(err)
	r.must(r.Retain(r.snapshot))
	return r.snapshot
}

// crash restarts after power loss, which ruins some of what no checkpoint synced.
func (r *rig) crash(random *rand.Rand) {
	r.t.Helper()
	r.must(r.Close())
	synced := make(map[string]int64)
	if r.snapshot != nil {
		manifest, err := snapshot.DecodeManifest(r.snapshot)
		r.must(err)
		for _, file := range manifest.Files {
			synced[r.folder.Path(file.Name)] = file.Length
		}
	}
	r.must(filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		length, named := synced[path]
		if err != nil || entry.IsDir() || entry.Name() == snapshot.RunningMarker || strings.Contains(path, snapshot.StagingDir) {
			return err
		}
		switch status := random.IntN(3); {
		case !named && status == 0:
			return os.Remove(path)
		case strings.HasSuffix(path, ".sst") || status == 1: // A table may be a link to a synced one.
			return nil
		default:
			return errors.Join(os.Truncate(path, length), appendBytes(path, bytes.Repeat([]byte{0xa5}, random.IntN(200))))
		}
	}))
	r.open()
	r.must(r.Apply(r.entries))
}

func appendBytes(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// stage fetches what a snapshot of from needs, and returns the files' names.
func (r *rig) stage(from *rig, manifest []byte) (fetched []string) {
	r.t.Helper()
	lacking, err := r.Lacks(manifest)
	r.must(err)
	for _, file := range lacking {
		source, err := from.OpenFile(manifest, file.Name, file.Staged)
		r.must(err)
		r.must(errors.Join(r.Stage(file, source), source.Close()))
		fetched = append(fetched, file.Name)
	}
	return fetched
}

// install takes a snapshot of from, and its log up to there.
func (r *rig) install(from *rig, manifest []byte) (fetched []string) {
	r.t.Helper()
	fetched = r.stage(from, manifest)
	r.snapshot = manifest
	r.must(r.Restore(manifest))
	r.entries = append([]proposal.Entry(nil), from.entries[:r.Applied()]...)
	return fetched
}

// follow applies the entries of another replica that this one lacks.
func (r *rig) follow(leader *rig) {
	r.t.Helper()
	r.entries = append([]proposal.Entry(nil), leader.entries...)
	r.must(r.Apply(r.entries))
}

// agreesWith fails the test unless a follower reaches the same state hash.
func (r *rig) agreesWith(follower *rig) {
	r.t.Helper()
	index := r.do(verify()).Index
	follower.follow(r)
	mine, err := r.Hash(r.t.Context(), index)
	r.must(err)
	theirs, err := follower.Hash(r.t.Context(), index)
	r.must(err)
	if mine != theirs {
		r.t.Fatalf("at index %d the replicas hash to %s and %s", index, mine, theirs)
	}
	if r.ClusterLevel() >= 3 {
		r.wantNoSentenceStored()
	}
}

// fireDue does the leader's work until no timer is due, and counts its commands.
func (r *rig) fireDue() (commands int) {
	r.t.Helper()
	for ; commands < 1000; commands++ {
		fire, settle, _, err := r.Plan().DueTimers(r.now)
		r.must(err)
		if fire == nil {
			return commands
		}
		r.do(&statepb.Command{Term: r.term, Kind: &statepb.Command_Fire{Fire: fire}})
		settle()
	}
	r.t.Fatal("the timer driver never runs out of fire commands")
	return commands
}

func (r *rig) expireDue() (expired uint32) {
	r.t.Helper()
	for {
		command, err := r.Plan().DueExpiry(r.now)
		r.must(err)
		if command == nil {
			return expired
		}
		expired += r.do(&statepb.Command{Term: r.term, Kind: &statepb.Command_Expire{Expire: command}}).Count
	}
}

// compactAll compacts and takes checkpoints until neither would free anything.
func (r *rig) compactAll() {
	r.t.Helper()
	for range 10_000 {
		again, wantsCheckpoint, err := r.Compact()
		r.must(err)
		if !again && !wantsCheckpoint {
			return
		} else if !again {
			r.checkpoint()
		}
	}
	r.t.Fatal("compaction never ends")
}

func (r *rig) deadLetterDue() (moved uint32) {
	r.t.Helper()
	for {
		command, err := r.Plan().DueDeadLetters(r.now)
		r.must(err)
		if command == nil {
			return moved
		}
		moved += r.do(&statepb.Command{Term: r.term, Kind: &statepb.Command_DeadLetter{DeadLetter: command}}).Count
	}
}

// ids lists a topic's messages, and checks that each has its own body.
func (r *rig) ids(topicName string) (ids []string) {
	r.t.Helper()
	topic, exists := r.state.Catalog.Topics.Get(topicName)
	if !exists {
		return nil
	}
	index := r.state.Queues.Index(topic.Id)
	for offset := index.First(); offset < index.Next(); offset++ {
		if !index.Holds(offset) {
			continue
		}
		entry, err := index.Get(offset)
		r.must(err)
		ids = append(ids, r.idAt(topic.Id, &statepb.Leased{Offset: offset, Position: entry.Position}))
	}
	return ids
}

func (r *rig) idAt(topic uint64, at *statepb.Leased) string {
	r.t.Helper()
	delivery, err := r.Query().Read(topic, at)
	if r.must(err); delivery == nil {
		r.t.Fatalf("the message at offset %d is gone", at.Offset)
	}
	message := delivery.Message
	label, name := message.Id, message.Id
	if isTick(message) {
		label, name = message.Keys[0], tickName(message.Keys[0], message.GetDueMs())
	}
	if body := string(message.Body); body != bodyOf(label) {
		r.t.Fatalf("message %s has the body %q", name, body)
	}
	return name
}

// tables lists the first bytes of the keys in the KV store.
func (r *rig) tables() string {
	r.t.Helper()
	var tables []byte
	r.state.Flush()
	r.state.KV.Scan(kv.Key{0}, kv.Key{0xff}, func(key kv.Key, _ []byte) bool {
		tables = append(tables, key[0])
		return true
	})
	return string(slices.Compact(tables))
}

func (r *rig) gauges() query.Gauges {
	r.t.Helper()
	gauges, err := r.Query().Gauges()
	r.must(err)
	return gauges
}

func (r *rig) corrections(why cause) int {
	return int(testutil.ToFloat64(r.set.Corrections.WithLabelValues(string(why))))
}

func bodyOf(id string) string { return strings.Repeat("the body of "+id, 10) }

func produced(message *apipb.Message) *statepb.Produced {
	message.Body = []byte(bodyOf(message.Id))
	encoded, _ := message.MarshalVT()
	var tokens []string
	if message.DueMs != nil {
		tokens = filter.KeyTokens(message.Keys)
	}
	return &statepb.Produced{
		Id: message.Id, Type: limits.TypeOf(message), DueMs: message.DueMs, Message: encoded, KeyTokens: tokens,
		TagHash: filter.TagHash(message.Tag), OrderHash: filter.Hash(cmp.Or(message.MessageGroup, message.LiteTopic)),
		LiteTopic: message.LiteTopic, Priority: uint32(message.GetPriority()), CheckAfterMs: message.CheckAfterMs, Queue: message.Queue,
		ReplaceToken: filter.KeyToken(limits.ReplacedKey(message)),
	}
}

func produce(topic string, messages ...*apipb.Message) *statepb.Command {
	command := &statepb.Produce{Topic: topic}
	for _, message := range messages {
		command.Messages = append(command.Messages, produced(message))
	}
	return &statepb.Command{Kind: &statepb.Command_Produce{Produce: command}}
}

func rescheduleKey(topic, key string, from uint64, due int64) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Reschedule{Reschedule: &statepb.Reschedule{
		Topic: topic, Name: &statepb.TimerName{KeyToken: filter.KeyToken(key), Position: from}, DueMs: due,
	}}}
}

// fingerprinted completes a produce as a leader at the state's feature level does.
func (r *rig) fingerprinted(client string, command *statepb.Command) *statepb.Command {
	for _, produced := range command.GetProduce().Messages {
		message := &apipb.Message{}
		if r.must(message.UnmarshalVT(produced.Message)); r.ClusterLevel() >= 3 {
			produced.Fingerprint = uint64(dedup.FingerprintOf(message, client))
		}
	}
	return command
}

func verify() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Verify{Verify: &statepb.Verify{}}}
}

// upgrade raises the state to the newest feature level.
func upgrade() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_PutMember{PutMember: &apipb.Member{Id: "n", Name: "n", FeatureLevel: FeatureLevel}}}
}

func barrier() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}}
}

func claimOf(result *statepb.Result, leased *statepb.Leased) *statepb.Claim {
	return &statepb.Claim{TopicId: result.TopicId, GroupId: result.GroupId, Offset: leased.Offset, Token: leased.Token}
}

// failingDisk fails the allocation or sync that a test asks for, once.
type failingDisk struct {
	commitlog.SystemDisk
	allocationsUntilFailure int
	failSync                bool
}

func (d *failingDisk) Allocate(file *os.File, size int64) error {
	if d.allocationsUntilFailure--; d.allocationsUntilFailure == 0 {
		return syscall.ENOSPC
	}
	return d.SystemDisk.Allocate(file, size)
}

func (d *failingDisk) Sync(path string, mapping []byte) error {
	if d.failSync {
		d.failSync = false
		return syscall.EIO
	}
	return d.SystemDisk.Sync(path, mapping)
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *syncBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}
