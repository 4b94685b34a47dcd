package server_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/internal/server"
)

const firstSecret = "the-first-secret-0123456789"

func identityOf(n *nodetest.Node) *apipb.Identity { return n.Running.Cluster().Identity() }

func startAll(nodes ...*nodetest.Node) {
	for _, n := range nodes {
		n.Start()
	}
}

// startListed is for a test of what follows forming. Commands are quicker, since they wait out no caller.
func startListed(t *testing.T, size int) *nodetest.Cluster {
	c := nodetest.Start(t, size)
	for _, n := range c.Nodes {
		for _, listed := range c.Nodes {
			n.JoinList = append(n.JoinList, listed.Address)
		}
	}
	return c
}

// awaitReason waits until /readyz and the status say that a node with no cluster waits for something.
func awaitReason(t *testing.T, c *nodetest.Cluster, n *nodetest.Node, reason string) {
	t.Helper()
	c.Eventually(func() error {
		status := n.Running.Cluster().Status(c.Context())
		if status.ClusterId != "" {
			t.Fatalf("%s is in a cluster, and should wait for %s", n.Name, reason)
		}
		if !strings.Contains(status.WaitingFor, reason) {
			return fmt.Errorf("%s waits for %s", n.Name, status.WaitingFor)
		}
		return fetch(n.HTTPAddress, "/readyz", http.StatusServiceUnavailable, reason)
	})
}

func awaitLog(c *nodetest.Cluster, text string) {
	c.Eventually(func() error {
		if c.Logged(text) == nil {
			return fmt.Errorf("no node has logged %q", text)
		}
		return nil
	})
}

func TestLongAClusterFormsItselfAndTakesBackEachWipedNode(t *testing.T) {
	t.Parallel()
	for name, files := range map[string]certs.Files{"unsecured": {}, "secured": nodetest.NewCerts(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := nodetest.Unformed(t, 3, files)
			n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
			startAll(n3, n1)
			awaitReason(t, c, n1, "an answer from "+n2.Address)
			awaitLog(c, "waiting for an answer from "+n2.Address)
			if _, err := n1.Admin().InitCluster(c.Context(), &apipb.Empty{}); !strings.Contains(fmt.Sprint(err), n2.Address) {
				t.Fatalf("init on a node with a list gave %v", err)
			}
			n3.Isolate()
			n2.Start()
			awaitReason(t, c, n2, "an answer from "+n3.Address+" (its client port answers, and its peer port does not")
			n1.Wipe()
			n1.Start()
			n3.Heal()
			formed := c.AwaitVoters(c.Nodes...)

			var sent []string
			for _, n := range c.Nodes {
				// The sender leads, so it is the one node that certainly has the message.
				c.Elect(n)
				n.Send("orders", nodetest.Messages(n.Name, 1)...)
				sent = append(sent, n.Name+"0")
				n.Wipe()
				n.Start()
				if again := c.AwaitVoters(c.Nodes...); again != formed {
					t.Fatalf("cluster %s became %s", formed, again)
				}
			}
			if got := nodetest.Bodies(n1.Take("orders", "g", len(sent), time.Minute)); !slices.Equal(got, sent) {
				t.Errorf("sent %v, and received %v", sent, got)
			}
			c.Verify()
		})
	}
}

func TestLongAWipedNodeNeitherFormsNorVotesWhileItsClusterLacksAQuorum(t *testing.T) {
	t.Parallel()
	c := nodetest.Unformed(t, 3, certs.Files{})
	startAll(c.Nodes...)
	formed := c.AwaitVoters(c.Nodes...)
	wiped, keeper, laggard := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	laggard.Stop()
	keeper.Send("orders", nodetest.Messages("kept", 1)...)
	keeper.Stop()
	wiped.Wipe()

	wiped.Start()
	awaitReason(t, c, wiped, "an answer from "+keeper.Address)
	laggard.Start()
	awaitReason(t, c, wiped, "knows no leader")
	keeper.Start()
	if again := c.AwaitVoters(c.Nodes...); again != formed {
		t.Fatalf("cluster %s became %s", formed, again)
	}
	wiped.Take("orders", "g", 1, time.Minute)
}

// Each founder in turn is wiped as soon as the first has started the cluster.
func TestLongAWipeInTheMiddleOfFormingLosesNothing(t *testing.T) {
	t.Parallel()
	for victim := range 3 {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			t.Parallel()
			c := nodetest.Unformed(t, 3, certs.Files{})
			startAll(c.Nodes...)
			byID := slices.SortedFunc(slices.Values(c.Nodes), func(a, b *nodetest.Node) int {
				return strings.Compare(identityOf(a).Member.Id, identityOf(b).Member.Id)
			})
			founder := byID[0]
			var status *apipb.ClusterStatusResponse
			c.Eventually(func() error {
				if status = founder.Running.Cluster().Status(c.Context()); len(status.Nodes) == 0 {
					return fmt.Errorf("the founder waits for %s", status.WaitingFor)
				}
				return nil
			})
			if len(status.Nodes) != 3 || slices.ContainsFunc(status.Nodes, func(n *apipb.NodeStatus) bool { return !n.Voter }) {
				t.Fatalf("the founder could commit without a majority of the three: %v", status)
			}
			byID[victim].Wipe()
			byID[victim].Start()
			c.AwaitVoters(c.Nodes...)
			c.Verify()
		})
	}
}

// A container that is made anew has a new host name, so its default name and peer address change.
func TestLongAWipedNodeWithANewNameAndPeerAddressIsKnownByTheList(t *testing.T) {
	t.Parallel()
	c := startListed(t, 3)
	for i, name := range []string{"renamed", c.Nodes[1].Name} {
		n := c.Nodes[i]
		n.Wipe()
		n.Name, n.Configure = name, func(config *server.Config) { config.PeerListen = "127.0.0.1:0" }
		n.Start()
		c.AwaitVoters(c.Nodes...)
	}
}

// The node's volume is not mounted at one start, and is at the next.
func TestLongAFolderThatWasReplacedByAnEmptyOneTakesItsPlaceBack(t *testing.T) {
	t.Parallel()
	c := startListed(t, 3)
	n := c.Nodes[0]
	n.Send("orders", nodetest.Messages("before", 1)...)
	n.Crash()
	must(t, os.Rename(n.Dir, n.Dir+".volume"))
	n.Start()
	c.AwaitVoters(c.Nodes...)
	c.Elect(n)
	n.Send("orders", nodetest.Messages("meanwhile", 1)...)

	n.Wipe()
	must(t, os.Rename(n.Dir+".volume", n.Dir))
	n.Start()
	c.AwaitVoters(c.Nodes...)
	c.Elect(n)
	if got := nodetest.Bodies(n.Take("orders", "g", 2, time.Minute)); !slices.Equal(got, []string{"before0", "meanwhile0"}) {
		t.Errorf("received %v", got)
	}
	c.Verify()
}

func TestLongAnUnlistedNodeJoinsAndARemovedOneStaysOut(t *testing.T) {
	t.Parallel()
	c := nodetest.Unformed(t, 2, certs.Files{})
	first, list := slices.Clone(c.Nodes), c.Nodes[0].JoinList
	third, fourth := c.Newcomer(list...), c.Newcomer(list...)
	third.Start()
	awaitReason(t, c, third, "an answer from")
	startAll(first...)
	c.AwaitVoters(first[0], first[1], third)
	fourth.Start()
	awaitReason(t, c, fourth, "--join must list most of the 4 nodes")
	fourth.Stop()

	_, err := first[0].Admin().RemoveNode(c.Context(), &apipb.Name{Name: third.Name})
	must(t, err)
	third.Stop()
	third.Start()
	removed := func() error {
		return fetch(third.HTTPAddress, "/readyz", http.StatusServiceUnavailable, "it was removed")
	}
	c.Eventually(removed)
	fourth.Start()
	c.AwaitVoters(first[0], first[1], fourth)
	must(t, removed())

	// An operator can still add it.
	_, err = fourth.Admin().JoinCluster(c.Context(), identityOf(third).Member)
	must(t, err)
	c.AwaitVoters(c.Nodes...)
}

func TestLongANodeThatIsRemovedBeforeItVotesStaysOut(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	leader := c.Leader()
	joiner := c.Newcomer(leader.Address)
	// Until the removal, the node can be admitted, and can write no entry.
	var full atomic.Bool
	full.Store(true)
	joiner.Configure = func(config *server.Config) {
		config.Tuning.DiskUsage = func() (used, available int64) {
			if full.Load() {
				return 1 << 40, -1 << 30
			}
			return 0, 1 << 40
		}
	}
	joiner.Start()
	c.Eventually(func() error {
		if identityOf(joiner).ClusterId == "" {
			return errors.New("it has not been admitted")
		}
		return fetch(joiner.HTTPAddress, "/readyz", http.StatusServiceUnavailable, "waiting for its vote")
	})
	joiner.Stop()
	_, err := leader.Admin().RemoveNode(c.Context(), &apipb.Name{Name: joiner.Name})
	must(t, err)
	full.Store(false)
	joiner.Start()
	awaitLog(c, "this node was removed while it was joining")
	c.AwaitVoters(leader)
}

func TestLongAListIsResolvedAgainAtEachTry(t *testing.T) {
	t.Parallel()
	c := nodetest.Unformed(t, 2, certs.Files{})
	n1, n2 := c.Nodes[0], c.Nodes[1]
	var second atomic.Pointer[string]
	for _, n := range c.Nodes {
		n.JoinList = []string{n1.Address, "second.test:8081"}
		n.Configure = func(config *server.Config) {
			dial := config.DialPeer
			config.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
				if address != "second.test:8081" {
					return dial(ctx, address)
				} else if resolved := second.Load(); resolved != nil {
					return dial(ctx, *resolved)
				}
				return nil, errors.New("no such host")
			}
		}
		n.Start()
	}
	awaitReason(t, c, n1, "second.test:8081 (no such host)")
	second.Store(&n1.Address)
	awaitReason(t, c, n1, `both are "n1"`)
	second.Store(new(n2.Running.PeerAddress()))
	awaitReason(t, c, n1, "not a node's client port")
	second.Store(&n2.Address)
	c.AwaitVoters(c.Nodes...)
}

func TestLongAnEmptyNodeTakesNoRunningMembersPlaceAndFormsNothingBesideACluster(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	members := slices.Clone(c.Nodes)
	namesake := c.Newcomer(members[0].Address)
	namesake.Name = members[1].Name
	namesake.Start()
	awaitReason(t, c, namesake, `a member named "n2" runs at`)
	// Nor does it take that member's place during a restart, listed or not.
	members[1].Stop()
	awaitReason(t, c, namesake, "ferry cluster remove n2")
	namesake.JoinList = []string{members[0].Address, members[1].Address, members[2].Address, namesake.Address}
	restartWith(namesake, nil)
	awaitReason(t, c, namesake, "ferry cluster remove n2")
	namesake.Stop()
	members[1].Start()
	formed := c.AwaitVoters(members...)

	// Its list hides the others, but they call it.
	wiped := members[2]
	wiped.Wipe()
	wiped.JoinList = []string{wiped.Address}
	wiped.Configure = func(config *server.Config) { config.Tuning.ElectionTimeout = time.Second }
	wiped.Start()
	awaitReason(t, c, wiped, "cluster "+formed+" to stop calling it")

	// Under another name, it is known by its address.
	wiped.Wipe()
	wiped.Name, wiped.Configure, wiped.JoinList = "renamed", nil, []string{members[0].Address, wiped.Address}
	wiped.Start()
	c.AwaitVoters(members...)
}

func TestLongAMemberWarnsOfAListThatWouldMisleadIt(t *testing.T) {
	t.Parallel()
	c, stranger := nodetest.Start(t, 2), nodetest.Start(t, 1).Nodes[0]
	c.Nodes[0].JoinList, c.Nodes[1].JoinList = []string{c.Nodes[0].Address}, []string{stranger.Address}
	for _, n := range c.Nodes {
		// The first check comes after 20 of these, and needs no leader.
		restartWith(n, func(config *server.Config) { config.Tuning.ElectionTimeout = 25 * time.Millisecond })
	}
	awaitLog(c, "n1: --join should list most of the cluster's nodes")
	awaitLog(c, "n2: --join lists a node of another cluster")
}

func TestLongOnlyTheClustersCertificateFormsOrJoinsAndTheFirstSecretIsUsedOnce(t *testing.T) {
	t.Parallel()
	c := nodetest.Unformed(t, 2, nodetest.NewCerts(t))
	n1, n2, foreign := c.Nodes[0], c.Nodes[1], nodetest.NewCerts(t)
	withSecret := func(config *server.Config) { config.AdminSecret = firstSecret }
	n1.Configure = withSecret
	n1.Start()
	restartWith(n2, func(config *server.Config) { config.TLSCert, config.TLSKey, config.PeerCA = "", "", "" })
	awaitReason(t, c, n1, "certificate")
	awaitReason(t, c, n2, "it is secured, and this node is not")
	restartWith(n2, func(config *server.Config) {
		config.TLSCert, config.TLSKey, config.PeerCA = foreign.Cert, foreign.Key, foreign.CA
	})
	awaitReason(t, c, n2, "unknown authority")

	anonymous := apipb.NewAdminClient(connect(t, n1.Address, c.TLS()))
	if _, err := anonymous.CreateUser(c.Context(), &apipb.CreateUserRequest{Name: "early", First: true}); !strings.Contains(fmt.Sprint(err), "no credential") {
		t.Errorf("before the cluster formed, a call with no credential gave %v", err)
	}
	restartWith(n2, withSecret)
	c.AwaitVoters(c.Nodes...)
	if user := c.Leader().Running.Cluster().FSM().User("admin"); user.GetSecret() != firstSecret || len(user.Grants) != 1 {
		t.Fatal("the cluster serves without its administrator")
	}

	route := &peerpb.Route{NodeId: identityOf(n1).Member.Id}
	for who, files := range map[string]certs.Files{"no certificate": {CA: c.Certs.CA}, "another cluster's": foreign, "its own": c.Certs} {
		config := c.TLS()
		if files.Cert != "" {
			config = showing(t, c, files)
		}
		peer := peerpb.NewPeerClient(connect(t, n1.Running.PeerAddress(), config))
		_, surveyErr := peer.Survey(c.Context(), &peerpb.SurveyRequest{Route: route})
		_, admitErr := peer.Admit(c.Context(), &peerpb.AdmitRequest{Route: route, Member: identityOf(n2).Member})
		if own := who == "its own"; (surveyErr == nil) != own || !own && admitErr == nil {
			t.Errorf("with %s: %v, %v", who, surveyErr, admitErr)
		}
	}

	_, err := n1.Admin().DeleteUser(c.Context(), &apipb.Name{Name: "admin"})
	must(t, err)
	c.Elect(c.Follower())
	if _, err := n1.Admin().DeleteUser(c.Context(), &apipb.Name{Name: "admin"}); fault.CodeOf(err) != apipb.Code_NOT_FOUND {
		t.Errorf("a new leader made the administrator again: %v", err)
	}
	if lines := c.Logged(firstSecret); lines != nil {
		t.Errorf("the secret was logged: %v", lines)
	}
}
