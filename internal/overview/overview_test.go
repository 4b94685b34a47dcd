package overview

import (
	"context"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// oldNode knows only the calls of the last release.
type oldNode struct{ apipb.AdminClient }

var errUnknownCall = fault.New(apipb.Code_UNSUPPORTED, "the leader does not know the call")

func (oldNode) ClusterStatus(context.Context, *apipb.Empty, ...grpc.CallOption) (*apipb.ClusterStatusResponse, error) {
	return &apipb.ClusterStatusResponse{ClusterId: "c", Leader: "n1", Nodes: []*apipb.NodeStatus{
		{Member: &apipb.Member{Name: "n1"}, Role: apipb.Role_ROLE_LEADER, ClockSkewMs: -2000},
		{Member: &apipb.Member{Name: "n2"}, Role: apipb.Role_ROLE_FOLLOWER, Trouble: apipb.Trouble_TROUBLE_DISK_FULL},
	}}, nil
}

func (oldNode) Overview(context.Context, *apipb.OverviewRequest, ...grpc.CallOption) (*apipb.OverviewResponse, error) {
	return nil, errUnknownCall
}

func (oldNode) RankGroups(context.Context, *apipb.RankRequest, ...grpc.CallOption) (*apipb.GroupList, error) {
	return nil, errUnknownCall
}

func (oldNode) ListGroups(_ context.Context, page *apipb.Page, _ ...grpc.CallOption) (*apipb.GroupList, error) {
	list := &apipb.GroupList{}
	for _, name := range []string{"a", "b"} {
		if name > page.After && len(list.Groups) < int(page.Limit) {
			list.Groups = append(list.Groups, &apipb.Group{Name: name})
		}
	}
	return list, nil
}

func wantConcerns(t *testing.T, concerns []Concern, want ...string) {
	t.Helper()
	if !slices.EqualFunc(concerns, want, func(concern Concern, text string) bool { return concern.Text == text }) {
		t.Errorf("got %+v, want\n%s", concerns, strings.Join(want, "\n"))
	}
}

func TestAnOlderLeaderGivesNodesAndPlainListsAndNoWrongOrder(t *testing.T) {
	overview, err := Fetch(t.Context(), oldNode{}, false)
	if err != nil || overview.Well || overview.Figures != nil || len(overview.Cluster.Nodes) != 2 {
		t.Fatalf("got %+v, %v", overview, err)
	}
	wantConcerns(t, overview.Attention,
		"Node n2 is short of disk space.", "Node n1 has a clock that is off by 2s.", "The leader gave no figures: the leader does not know the call.")

	for page, next := range map[string]string{"": "a", "a": ""} {
		if list, err := Groups(t.Context(), oldNode{}, &apipb.RankRequest{Page: page, Limit: 1}); err != nil || len(list.Groups) != 1 || list.Ranking.NextPage != next {
			t.Errorf("after %q: %v, %v", page, list, err)
		}
	}
	for _, request := range []*apipb.RankRequest{{Sort: apipb.Sort_SORT_AGE}, {Match: "a"}, {Having: apipb.Having_HAVING_DEAD_LETTERS}} {
		if _, err := Groups(t.Context(), oldNode{}, request); fault.CodeOf(err) != apipb.Code_UNSUPPORTED {
			t.Errorf("%v: %v", request, err)
		}
	}
}
