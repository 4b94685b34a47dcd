package members

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// silenceTimeout is four heartbeats, as in RocketMQ.
	silenceTimeout = 120 * time.Second
	// departureMemory outlasts an election, so that a new leader learns who has just gone.
	departureMemory = 15 * time.Second
	// lockTrust is for how long a client acts on a lock, from when it asked.
	lockTrust = 32 * time.Second
	// nodeMemberships bounds the pairs of a connection and a consumer group on one node.
	nodeMemberships = 100_000
	// nodeSubscriptions bounds the topics of those pairs.
	nodeSubscriptions = 1_000_000
	// keptJoinBytes bounds what Joins has. A new shard learns of any other member from its next heartbeat.
	keptJoinBytes = 16 << 20
)

// Presence knows which members of groups are connected to this node. It implements broker.ClassicConsumers.
type Presence struct {
	now func() time.Time

	mu      sync.Mutex
	byGroup map[string]map[*serve.Conn]*membership
	byConn  map[*serve.Conn]map[string]*membership
	// count is of memberships, topics of their subscriptions, and joinBytes of their joins.
	count, topics, joinBytes int
	// departed has when each member left a connection by its own act, by broker.MemberKey.
	departed map[uint64]time.Time
	prunedAt time.Time
}

// membership is one connection's claim to be a member of one group.
type membership struct {
	conn           *serve.Conn
	namespace      serve.Namespace
	clientID, user string
	key            uint64
	// These are from its latest heartbeat.
	kind        statepb.ConsumerKind
	fingerprint uint64
	topics      int
	// join is nil beyond keptJoinBytes.
	join *statepb.JoinRoster
	// These are the times of its first and latest heartbeats, and of its latest request for locks.
	first, last, locking time.Time
	// startedMs is from that request.
	startedMs int64
}

// NewPresence returns an empty table. Now must be monotonic, as time.Now is.
func NewPresence(now func() time.Time) *Presence {
	return &Presence{
		now: now, byGroup: make(map[string]map[*serve.Conn]*membership), byConn: make(map[*serve.Conn]map[string]*membership),
		departed: make(map[uint64]time.Time),
	}
}

// set takes a heartbeat, which lists all of a connection's groups.
func (p *Presence) set(conn *serve.Conn, namespace serve.Namespace, joins []*statepb.JoinRoster) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, now := p.byConn[conn], p.now()
	if p.count-len(old)+len(joins) > nodeMemberships {
		return fault.New(apipb.Code_LIMIT_REACHED, "this node's connections are in %d consumer groups in all, and the limit is %d; stop some consumers", p.count, nodeMemberships)
	}
	topics := p.topics
	for _, m := range old {
		topics -= m.topics
	}
	for _, join := range joins {
		topics += len(join.Consumer.Subscriptions)
	}
	if topics > nodeSubscriptions {
		return fault.New(apipb.Code_LIMIT_REACHED, "this node's connections would have %d subscriptions in all, and the limit is %d; stop some consumers", topics, nodeSubscriptions)
	}
	if old == nil {
		if len(joins) == 0 {
			return nil
		}
		p.byConn[conn] = make(map[string]*membership)
		conn.OnClose(func() { p.closed(conn) }) // It waits for this call to end.
	}
	keys := make(map[string]uint64)
	for _, join := range joins {
		keys[join.Group] = broker.MemberKey(join.Group, join.Consumer.ClientId, join.Consumer.User)
	}
	for group, m := range old {
		if keys[group] != m.key {
			p.drop(conn, group, true)
		}
	}
	for _, join := range joins {
		m := p.byConn[conn][join.Group]
		if m == nil {
			m = &membership{conn: conn, namespace: namespace, clientID: join.Consumer.ClientId, user: join.Consumer.User, key: keys[join.Group], first: now}
			p.add(join.Group, m)
		}
		m.kind, m.fingerprint, m.last = join.Consumer.Kind, join.Consumer.Fingerprint, now
		p.topics, m.topics = p.topics-m.topics+len(join.Consumer.Subscriptions), len(join.Consumer.Subscriptions)
		if p.joinBytes, m.join = p.joinBytes-m.join.SizeVT(), nil; p.joinBytes+join.SizeVT() <= keptJoinBytes {
			p.joinBytes, m.join = p.joinBytes+join.SizeVT(), join
		}
		delete(p.departed, m.key)
	}
	p.publish(conn)
	return nil
}

func (p *Presence) add(group string, m *membership) {
	if p.byGroup[group] == nil {
		p.byGroup[group] = make(map[*serve.Conn]*membership)
	}
	p.byGroup[group][m.conn], p.byConn[m.conn][group] = m, m
	p.count++
}

func (p *Presence) drop(conn *serve.Conn, group string, byClient bool) {
	m := p.byConn[conn][group]
	if m == nil {
		return
	}
	delete(p.byConn[conn], group)
	if delete(p.byGroup[group], conn); len(p.byGroup[group]) == 0 {
		delete(p.byGroup, group)
	}
	p.count, p.topics, p.joinBytes = p.count-1, p.topics-m.topics, p.joinBytes-m.join.SizeVT()
	if p.prune(); byClient && len(p.departed) < nodeMemberships {
		p.departed[m.key] = p.now()
	}
}

func (p *Presence) prune() {
	if now := p.now(); now.Sub(p.prunedAt) >= time.Second {
		p.prunedAt = now
		maps.DeleteFunc(p.departed, func(_ uint64, at time.Time) bool { return now.Sub(at) > departureMemory })
	}
}

// publish tells other handlers a connection's groups.
func (p *Presence) publish(conn *serve.Conn) {
	conn.ChangeClient(func(client *serve.Client) { client.Consumers = slices.Sorted(maps.Keys(p.byConn[conn])) })
}

// remove takes a connection out of one group.
func (p *Presence) remove(conn *serve.Conn, group string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(conn, group, true)
	p.publish(conn)
	filtersOf(conn).remove(group)
	conn.Seen().Forget(conn.Caller().Key, func(other string) bool { return other == group })
}

// closed counts no departure if this node closed the connection, since the client will be back.
func (p *Presence) closed(conn *serve.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for group := range p.byConn[conn] {
		p.drop(conn, group, conn.ClosedByClient())
	}
	delete(p.byConn, conn)
}

// heldElsewhere reports whether another connection to this node is a member under the same id.
func (p *Presence) heldElsewhere(conn *serve.Conn, group, clientID, user string) bool {
	key := broker.MemberKey(group, clientID, user)
	return len(p.where(group, func(m *membership) bool { return m.key == key && m.conn != conn })) > 0
}

// broadcasts reports whether a connection's consumer in a group does.
func (p *Presence) broadcasts(conn *serve.Conn, group string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.byConn[conn][group]
	return m != nil && m.kind == statepb.ConsumerKind_CONSUMER_KIND_BROADCAST
}

// mayLock keeps locks exclusive between processes that have one client id and started in one millisecond,
// which the replicated state cannot tell apart. The first to ask holds them all, for as long as it goes on asking.
func (p *Presence) mayLock(conn *serve.Conn, command *statepb.LockQueues) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	key, now := broker.MemberKey(command.Group, command.ClientId, command.User), p.now()
	for _, m := range p.byGroup[command.Group] {
		if m.key == key && m.conn != conn && m.startedMs == command.Process.GetStartedMs() && !m.locking.IsZero() && now.Sub(m.locking) < lockTrust {
			return false
		}
	}
	if m := p.byConn[conn][command.Group]; m != nil && m.key == key && !command.Unlock {
		m.locking, m.startedMs = now, command.Process.GetStartedMs()
	}
	return true
}

// where returns those of a group's memberships that are not silent, and that a function picks.
// What a heartbeat changes in them must not be read.
func (p *Presence) where(group string, pick func(*membership) bool) (picked []*membership) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	for _, m := range p.byGroup[group] {
		if now.Sub(m.last) < silenceTimeout && pick(m) {
			picked = append(picked, m)
		}
	}
	return picked
}

// Joins lists the latest heartbeat of each member that is not silent. The caller must not change them.
func (p *Presence) Joins() (joins []*statepb.JoinRoster) {
	p.mu.Lock()
	defer p.mu.Unlock()
	latest, now := make(map[uint64]*membership, p.count), p.now()
	for _, group := range p.byGroup {
		for _, m := range group {
			if other := latest[m.key]; now.Sub(m.last) < silenceTimeout && (other == nil || m.last.After(other.last)) {
				latest[m.key] = m
			}
		}
	}
	for _, m := range latest {
		if m.join != nil {
			joins = append(joins, m.join)
		}
	}
	return joins
}

// Attendance answers the leader's survey.
func (p *Presence) Attendance() *forwardpb.Attendance {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prune()
	answer, now := &forwardpb.Attendance{Departed: slices.Collect(maps.Keys(p.departed))}, p.now()
	seen := make(map[uint64]*membership, p.count)
	for _, group := range p.byGroup {
		for _, m := range group {
			switch other := seen[m.key]; {
			case now.Sub(m.last) >= silenceTimeout:
				answer.Departed = append(answer.Departed, m.key)
			case other == nil:
				seen[m.key], answer.Present = m, append(answer.Present, m.key)
			// Broadcasters on one host have one id by default, which does no harm while they subscribe alike.
			case m.kind == statepb.ConsumerKind_CONSUMER_KIND_BROADCAST && m.fingerprint == other.fingerprint:
			// A client that has reconnected may leave a dead connection, whose heartbeats all came earlier.
			case other.last.After(m.first) && m.last.After(other.first):
				answer.Doubled = append(answer.Doubled, m.key)
			}
		}
	}
	return answer
}
