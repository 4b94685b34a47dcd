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
	// A stream past mostStreams gets answers, but no notices.
	mostStreams = 100_000
	// A stream past clientStreams takes the place of that client's oldest.
	clientStreams = 16
	// A topic past these is not noted. Its producer can still be asked for by id.
	streamTopics = 1000
	mostTopics   = 500_000
)

// role is what the client at the end of a stream is. The zero role is unknown.
type role struct {
	clientType rmqpb.ClientType
	namespace  namespace
	// group is a whole name.
	group string
}

func (r role) produces() bool { return r.clientType == rmqpb.ClientType_PRODUCER }

// Streams lists the Telemetry streams that are open on this node. A role belongs
// to a stream and not to an id: a Rust client can restart under the id of another
// kind of client, whose stream is not yet known to be dead.
type Streams struct {
	mu sync.RWMutex
	// byClient has each client's streams, oldest first.
	byClient map[string][]*outlet
	byTopic  map[string]map[*outlet]struct{}
	// streams and topics count the entries of those two.
	streams, topics int
}

// NewStreams returns an empty registry. A Service fills it, and the broker reaches clients through it.
func NewStreams() *Streams {
	return &Streams{byClient: make(map[string][]*outlet), byTopic: make(map[string]map[*outlet]struct{})}
}

// open lists the outlet of a new stream, if it can.
func (r *Streams) open(o *outlet) {
	clientID := o.clientID
	if !o.listable() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if others := r.own(o.sender); len(others) == clientStreams {
		r.unlist(others[0])
	}
	if r.streams < mostStreams {
		r.byClient[clientID], o.listed = append(r.byClient[clientID], o), true
		r.streams++
	}
}

// own returns the streams that a sender opened, oldest first.
func (r *Streams) own(from sender) []*outlet {
	return slices.DeleteFunc(slices.Clone(r.byClient[from.clientID]), func(o *outlet) bool { return o.sender != from })
}

// close returns the role that the stream had, if it was listed.
func (r *Streams) close(o *outlet) role {
	close(o.closed)
	r.mu.Lock()
	defer r.mu.Unlock()
	was := o.role
	r.unlist(o)
	return was
}

// dismiss unlists the streams of a client that has said farewell. So it is asked
// nothing more, and their end is no news.
func (r *Streams) dismiss(from sender) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range r.own(from) {
		r.unlist(o)
	}
}

func (r *Streams) unlist(o *outlet) {
	if !o.listed {
		return
	}
	r.assign(o, role{})
	o.listed = false
	r.streams--
	r.byClient[o.clientID] = slices.DeleteFunc(r.byClient[o.clientID], func(other *outlet) bool { return other == o })
	if len(r.byClient[o.clientID]) == 0 {
		delete(r.byClient, o.clientID)
	}
}

// assign gives a stream a role, and drops the topics of its last one.
func (r *Streams) assign(o *outlet, to role) {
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
func (r *Streams) declare(o *outlet, as role, topics []*rmqpb.Resource) {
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

// infer notes what another call shows about a client, and the topic that it sent
// to if any. The Python client reopens a stream minutes before it repeats its
// Settings, and a producer need not list its topics in them.
func (r *Streams) infer(from sender, as role, topic string) {
	if as.produces() != (as.group == "") {
		return // It does not say what it is.
	}
	// Nearly every call teaches nothing, and those share the lock.
	r.mu.RLock()
	news := slices.ContainsFunc(r.byClient[from.clientID], func(o *outlet) bool { return o.sender == from && (o.role == role{} || r.lacks(o, topic)) })
	r.mu.RUnlock()
	if !news {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range r.own(from) {
		if o.role == (role{}) {
			r.assign(o, as)
		}
		r.publish(o, topic)
	}
}

// lacks reports whether publish would note the topic.
func (r *Streams) lacks(o *outlet, topic string) bool {
	if _, noted := r.byTopic[topic][o]; noted || topic == "" {
		return false
	}
	_, inside := o.role.namespace.shown(topic)
	return inside && o.role.produces() && len(o.topics) < streamTopics && r.topics < mostTopics
}

func (r *Streams) publish(o *outlet, topic string) {
	if !r.lacks(o, topic) {
		return
	}
	topic = strings.Clone(topic) // It may be part of a large request.
	if r.byTopic[topic] == nil {
		r.byTopic[topic] = make(map[*outlet]struct{})
	}
	r.byTopic[topic][o] = struct{}{}
	o.topics = append(o.topics, topic)
	r.topics++
}

// find returns those of a client's streams whose role fits, newest first.
func (r *Streams) find(clientID string, fits func(role) bool) (found []*outlet) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, o := range slices.Backward(r.byClient[clientID]) {
		if fits(o.role) {
			found = append(found, o)
		}
	}
	return found
}

func (r *Streams) has(from sender) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.ContainsFunc(r.byClient[from.clientID], func(o *outlet) bool { return o.sender == from })
}

// noteTransacting marks a client's streams. It returns those of them that have sent Settings, and were not marked before.
func (r *Streams) noteTransacting(from sender) (fresh []*outlet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range r.own(from) {
		if !o.transacts && o.declared {
			fresh = append(fresh, o)
		}
		o.transacts = true
	}
	return fresh
}

func (r *Streams) roleOf(o *outlet) role {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return o.role
}

func (r *Streams) consumes(clientID, group string) bool {
	return len(r.find(clientID, func(as role) bool { return as.group == group })) > 0
}

// readsLite says whether a group's consumer is a lite one, which a poll does not show.
// It returns nil if this node cannot tell. Only Settings are believed that say no, since
// a wrong no would refuse the poll.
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
	if streams := r.own(from); len(streams) > 0 {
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
			transacts[o.clientID] = transacts[o.clientID] || o.transacts
		}
	}
	return transacts
}
