package rocketmq

import (
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	// A stream past maxStreams gets answers, but no notices.
	maxStreams = 100_000
	// A stream past clientStreams replaces that client's oldest.
	clientStreams = 16
	// Topics past these limits are not indexed. Their producers can still be found by id.
	streamTopics = 1000
	maxTopics    = 500_000
)

// role is the kind of client at the end of a stream. The zero role is unknown.
type role struct {
	clientType rmqpb.ClientType
	namespace  namespace
	// group is a qualified name.
	group string
}

func (r role) produces() bool { return r.clientType == rmqpb.ClientType_PRODUCER }

// Streams lists the Telemetry streams that are open on this node. A role belongs
// to a stream and not to an id: a Rust client can restart under the id of another
// kind of client, whose stream is not yet known to be dead.
type Streams struct {
	mu sync.RWMutex
	// byClient has each client's streams, oldest first.
	byClient map[string][]*clientStream
	byTopic  map[string]map[*clientStream]struct{}
	// streams and topics count the entries of byClient and byTopic.
	streams, topics int
}

// NewStreams returns an empty registry. A Service fills it, and the broker reaches clients through it.
func NewStreams() *Streams {
	return &Streams{byClient: make(map[string][]*clientStream), byTopic: make(map[string]map[*clientStream]struct{})}
}

// open registers a new stream, unless its client id is invalid or the registry is full.
func (r *Streams) open(o *clientStream) {
	clientID := o.clientID
	if !o.listable() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if others := r.openedByLocked(o.sender); len(others) == clientStreams {
		r.unlist(others[0])
	}
	if r.streams < maxStreams {
		r.byClient[clientID], o.listed = append(r.byClient[clientID], o), true
		r.streams++
	}
}

// openedBy returns the streams that a sender opened, oldest first.
func (r *Streams) openedBy(from sender) []*clientStream {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.openedByLocked(from)
}

func (r *Streams) openedByLocked(from sender) []*clientStream {
	return slices.DeleteFunc(slices.Clone(r.byClient[from.clientID]), func(o *clientStream) bool { return o.sender != from })
}

// close unregisters a stream and returns its role, which is zero if the stream was not registered.
func (r *Streams) close(o *clientStream) role {
	close(o.closed)
	r.mu.Lock()
	defer r.mu.Unlock()
	was := o.role
	r.unlist(o)
	return was
}

// unregister unlists the streams of a client that has unregistered. So the client is sent
// no more notices, and the end of its streams is not reported.
func (r *Streams) unregister(from sender) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range r.openedByLocked(from) {
		r.unlist(o)
	}
}

func (r *Streams) unlist(o *clientStream) {
	if !o.listed {
		return
	}
	r.assign(o, role{})
	o.listed = false
	r.streams--
	r.byClient[o.clientID] = slices.DeleteFunc(r.byClient[o.clientID], func(other *clientStream) bool { return other == o })
	if len(r.byClient[o.clientID]) == 0 {
		delete(r.byClient, o.clientID)
	}
}

// assign sets a stream's role. A change of role drops the stream's topics.
func (r *Streams) assign(o *clientStream, to role) {
	if o.role == to {
		return
	}
	for _, topic := range o.topics {
		if delete(r.byTopic[topic], o); len(r.byTopic[topic]) == 0 {
			delete(r.byTopic, topic)
		}
	}
	r.topics -= len(o.topics)
	o.role, o.topics = role{to.clientType, namespace(strings.Clone(string(to.namespace))), strings.Clone(to.group)}, nil
}

// declare notes what a stream's Settings say.
func (r *Streams) declare(o *clientStream, as role, topics []*rmqpb.Resource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !o.listed {
		return
	}
	r.assign(o, as)
	o.declared = true
	for _, named := range topics[:min(len(topics), streamTopics)] {
		if topic := as.namespace.topic(named); limits.CheckTopic(topic) == nil {
			r.publish(o, topic)
		}
	}
}

// infer records the role that another call implies, and the topic of a send. The Python
// client reopens a stream minutes before it repeats its Settings, and a producer's
// Settings need not list its topics.
func (r *Streams) infer(from sender, as role, topic string) {
	if as.produces() != (as.group == "") {
		return // The call does not identify a role.
	}
	// Nearly every call changes nothing, so look under the read lock first.
	r.mu.RLock()
	news := slices.ContainsFunc(r.byClient[from.clientID], func(o *clientStream) bool { return o.sender == from && (o.role == role{} || r.lacks(o, topic)) })
	r.mu.RUnlock()
	if !news {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range r.openedByLocked(from) {
		if o.role == (role{}) {
			r.assign(o, as)
		}
		r.publish(o, topic)
	}
}

// lacks reports whether publish would add the topic to the index.
func (r *Streams) lacks(o *clientStream, topic string) bool {
	if _, noted := r.byTopic[topic][o]; noted || topic == "" {
		return false
	}
	_, inside := o.role.namespace.unqualify(topic)
	return inside && o.role.produces() && len(o.topics) < streamTopics && r.topics < maxTopics
}

func (r *Streams) publish(o *clientStream, topic string) {
	if !r.lacks(o, topic) {
		return
	}
	topic = strings.Clone(topic) // Do not retain a large request.
	if r.byTopic[topic] == nil {
		r.byTopic[topic] = make(map[*clientStream]struct{})
	}
	r.byTopic[topic][o] = struct{}{}
	o.topics = append(o.topics, topic)
	r.topics++
}

// find returns those of a client's streams whose role fits, newest first.
func (r *Streams) find(clientID string, fits func(role) bool) (found []*clientStream) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, o := range slices.Backward(r.byClient[clientID]) {
		if fits(o.role) {
			found = append(found, o)
		}
	}
	return found
}

// hasDeclared reports whether a stream has sent Settings.
func (r *Streams) hasDeclared(o *clientStream) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return o.declared
}

func (r *Streams) roleOf(o *clientStream) role {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return o.role
}

func (r *Streams) consumes(clientID, group string) bool {
	return len(r.find(clientID, func(as role) bool { return as.group == group })) > 0
}

// readsLite reports whether the caller is a lite consumer of the group, which a poll does
// not show. It returns nil if this node cannot tell. False requires the stream's Settings,
// since a wrong false would fail the poll.
func (r *Streams) readsLite(from sender, group string) *bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, o := range slices.Backward(r.byClient[from.clientID]) {
		if o.sender != from || o.role.group != group {
			continue
		}
		if lite := isLite(o.role.clientType); lite || o.declared && o.role.clientType != rmqpb.ClientType_CLIENT_TYPE_UNSPECIFIED {
			return &lite
		}
	}
	return nil
}

// groupOf returns the group of a client's newest stream, if it has one.
func (r *Streams) groupOf(from sender) string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if streams := r.openedByLocked(from); len(streams) > 0 {
		return streams[len(streams)-1].role.group
	}
	return ""
}

// publishers returns the ids of a topic's producers, and whether each has made a transactional call.
func (r *Streams) publishers(topic string) (transacts map[string]bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	transacts = make(map[string]bool)
	for o := range r.byTopic[topic] {
		if !o.stuck() && o.may(access.Send().Topic(topic)) {
			transacts[o.clientID] = transacts[o.clientID] || o.transacts.Load()
		}
	}
	return transacts
}
