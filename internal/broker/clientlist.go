package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// heldTimeout bounds the wait for a leader, which a list of clients can do without.
const heldTimeout = 3 * time.Second

var (
	sightingsStub = newStub(nodeMethods, forwardpb.NodeServer.ListSightings)
	countHeldCall = onLeader(forwardpb.LeaderServer.CountHeld)
)

// clientLister lists the clients of every node.
type clientLister struct {
	router *router
}

// ListClients returns a page of the consumers and producers that the caller may know of.
func (l clientLister) ListClients(ctx context.Context, request *apipb.ClientsRequest) (*apipb.ClientList, error) {
	request.Match = strings.TrimSpace(request.Match)
	if err := checkClientsRequest(request); err != nil {
		return nil, err
	} else if !l.router.inCluster() {
		return nil, errNoCluster
	}
	ctx, release, err := l.router.reserveMemory(ctx, forwardpb.Memory_MEMORY_PAGE, request.SizeVT())
	if err != nil {
		return nil, err
	}
	defer release()
	ask := &forwardpb.SightingsRequest{Request: request}
	if request.User != "" {
		ask.Viewer = &apipb.User{Grants: l.router.catalog().User(request.User).GetGrants()}
	}
	members := l.router.catalog().Members()
	pages := make([]*forwardpb.Sightings, len(members))
	var asking sync.WaitGroup
	for i, node := range members {
		asking.Go(func() { pages[i] = callNode(ctx, l.router.nodes, sightingsStub, node, ask) })
	}
	asking.Wait()

	list := &apipb.ClientList{PartlyHidden: !access.Viewer(ask.Viewer).SeesAllClients(request)}
	for i, page := range pages {
		if page == nil {
			list.UnansweredNodes = append(list.UnansweredNodes, members[i].Name)
		} else if page.Full {
			list.FullNodes = append(list.FullNodes, members[i].Name)
		}
		for _, sighting := range page.GetSightings() {
			sighting.Client.Node = members[i].Name
		}
	}
	slices.Sort(list.UnansweredNodes)
	slices.Sort(list.FullNodes)
	var sightings []*forwardpb.Sighting
	sightings, list.NextPage = clienttable.Merge(pages, request.Limit)
	if err := l.countHeld(ctx, request, sightings); err != nil {
		return nil, err
	}
	for _, sighting := range sightings {
		if held := sighting.Client.Held; !sighting.Overdue || held == nil || held.Count > 0 || held.AtLeast {
			list.Clients = append(list.Clients, sighting.Client)
		}
	}
	return list, nil
}

func checkClientsRequest(request *apipb.ClientsRequest) error {
	if _, known := apipb.ClientRole_name[int32(request.Role)]; !known {
		return fault.New(apipb.Code_BAD_REQUEST, "client role %d is unknown; ask for consumers, producers or both", request.Role)
	} else if request.Group != "" && request.Role == apipb.ClientRole_CLIENT_ROLE_PRODUCER {
		return fault.New(apipb.Code_BAD_REQUEST, "a producer is in no group; leave out the group %s, or the role", fault.Quote(request.Group))
	}
	return cmp.Or(unlessEmpty(limits.CheckTopic, request.Topic), unlessEmpty(limits.CheckGroup, request.Group),
		limits.CheckMatch(request.Match), clienttable.CheckPage(request.Page))
}

// countHeld fills in what each consumer holds, where a leader answers. It fails if the list is
// empty because the request's topic or group does not exist.
func (l clientLister) countHeld(ctx context.Context, request *apipb.ClientsRequest, sightings []*forwardpb.Sighting) error {
	ctx, cancel := context.WithTimeout(ctx, heldTimeout)
	defer cancel()
	if len(sightings) == 0 && request.Topic+request.Group != "" && l.router.meta().route.Load().known {
		ask := &forwardpb.HeldRequest{Topic: request.Topic, Group: request.Group}
		if l.router.split() && strings.HasPrefix(ask.Topic, limits.DeadLetterPrefix) {
			ask.Topic = "" // Only shards have it.
		}
		_, err := countHeldCall.onMeta(ctx, l.router, ask)
		if code := fault.CodeOf(err); code == apipb.Code_TOPIC_NOT_FOUND || code == apipb.Code_GROUP_NOT_FOUND {
			return err
		}
	}
	byShard := make(map[*dispatcher][]*apipb.Client)
	for _, sighting := range sightings {
		if consumer := sighting.Client; consumer.Group != "" {
			for _, shard := range l.shardsOf(consumer.Topic) {
				byShard[shard] = append(byShard[shard], consumer)
			}
		}
	}
	shards, call := slices.Collect(maps.Keys(byShard)), countHeldCall.inTurn(ctx, l.router)
	if len(shards) > 1 {
		call = countHeldCall.atOnce(ctx, l.router)
	}
	counts, errs := onEach(shards, func(_ int, shard *dispatcher) (*forwardpb.HeldCounts, error) {
		// The leader of a shard that this node does not host may only have yet to be asked for.
		if !shard.route.Load().known && shard.hosted.Load() != nil {
			return nil, leader.ErrNotLeader
		}
		ask := &forwardpb.HeldRequest{}
		for _, consumer := range byShard[shard] {
			ask.Consumers = append(ask.Consumers, &apipb.Client{ClientId: consumer.ClientId, Group: consumer.Group, Topic: consumer.Topic})
		}
		return call(shard.id, ask)
	})
	var uncounted []*apipb.Client
	for at, shard := range shards {
		if errs[at] != nil || len(counts[at].Held) != len(byShard[shard]) {
			uncounted = append(uncounted, byShard[shard]...)
			continue
		}
		for i, consumer := range byShard[shard] {
			own := counts[at].Held[i]
			consumer.Held = &apipb.Held{Count: consumer.Held.GetCount() + own.GetCount(), AtLeast: consumer.Held.GetAtLeast() || own.GetAtLeast()}
		}
	}
	for _, consumer := range uncounted {
		if consumer.Held != nil {
			consumer.Held.AtLeast = true
		}
	}
	return nil
}

// shardsOf returns every shard for a topic that this node does not know.
func (l clientLister) shardsOf(topic string) []*dispatcher {
	if l.router.split() {
		if location, _ := l.router.catalog().Query().Locate(&forwardpb.Use{Topic: topic}); len(location.GetShards()) > 0 {
			return l.router.dispatchersOf(location)
		}
	}
	return l.router.everyShard()
}

func (s *nodeService) ListSightings(_ context.Context, ask *forwardpb.SightingsRequest) (*forwardpb.Sightings, error) {
	return s.seen.Sightings(ask.Request, access.Viewer(ask.Viewer).SeesClient), nil
}
