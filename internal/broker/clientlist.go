package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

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
	meta := l.router
	request.Match = strings.TrimSpace(request.Match)
	if err := checkClientsRequest(request); err != nil {
		return nil, err
	} else if !meta.inCluster() {
		return nil, errNoCluster
	}
	ctx, release, err := meta.reserveMemory(ctx, forwardpb.Memory_MEMORY_PAGE, request.SizeVT())
	if err != nil {
		return nil, err
	}
	defer release()
	ask := &forwardpb.SightingsRequest{Request: request}
	if request.User != "" {
		ask.Viewer = &apipb.User{Grants: meta.catalog().User(request.User).GetGrants()}
	}
	members := meta.catalog().Members()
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
	if shard := l.router.shardOf(request.Topic); len(sightings) == 0 && request.Topic+request.Group != "" && shard.route.Load().known {
		_, err := countHeldCall.call(ctx, shard, &forwardpb.HeldRequest{Topic: request.Topic, Group: request.Group})
		if code := fault.CodeOf(err); code == apipb.Code_TOPIC_NOT_FOUND || code == apipb.Code_GROUP_NOT_FOUND {
			return err
		}
	}
	byShard := make(map[*dispatcher][]*apipb.Client)
	for _, sighting := range sightings {
		if shard := l.router.shardOf(sighting.Client.Topic); sighting.Client.Group != "" && shard.route.Load().known {
			byShard[shard] = append(byShard[shard], sighting.Client)
		}
	}
	for shard, consumers := range byShard {
		ask := &forwardpb.HeldRequest{}
		for _, consumer := range consumers {
			ask.Consumers = append(ask.Consumers, &apipb.Client{ClientId: consumer.ClientId, Group: consumer.Group, Topic: consumer.Topic})
		}
		if counts, err := countHeldCall.call(ctx, shard, ask); err == nil && len(counts.Held) == len(consumers) {
			for i, consumer := range consumers {
				consumer.Held = counts.Held[i]
			}
		}
	}
	return nil
}

func (s *nodeService) ListSightings(_ context.Context, ask *forwardpb.SightingsRequest) (*forwardpb.Sightings, error) {
	return s.seen.Sightings(ask.Request, access.Viewer(ask.Viewer).SeesClient), nil
}
