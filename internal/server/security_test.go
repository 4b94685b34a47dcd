package server_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/server"
)

func (v visitor) admin() apipb.AdminClient { return apipb.NewAdminClient(v.conn) }

func (v visitor) send(ctx context.Context, topic string, message *apipb.Message) (*apipb.SendResponse, error) {
	message.Body = []byte("x")
	return v.admin().Send(v.context(ctx), &apipb.SendRequest{Topic: topic, Messages: []*apipb.Message{message}, ClientId: "me"})
}

func restartWith(n *nodetest.Node, configure func(*server.Config)) {
	n.Stop()
	n.Configure = configure
	n.Start()
}

func TestLongEveryHTTPRouteChecksItsCaller(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	idle, root := c.AddUser("idle"), c.AddUser("root", grant(apipb.Right_RIGHT_ADMIN, "*", ""))
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: c.TLS(), DisableKeepAlives: true}}
	get := func(url, key, secret string) (int, string) {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		must(t, err)
		if key != "" {
			request.SetBasicAuth(key, secret)
		}
		response, err := web.Do(request)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		return response.StatusCode, string(body)
	}
	for _, n := range c.Nodes {
		restartWith(n, func(config *server.Config) { config.Profiles = true })
	}
	c.Verify()
	for _, n := range c.Nodes { // The leader, and a follower.
		for path, want := range map[string][6]int{
			// In plaintext; with no credential, a wrong one, an empty one, any user's and an administrator's.
			"/livez":                          {200, 200, 200, 200, 200, 200},
			"/readyz":                         {200, 200, 200, 200, 200, 200},
			"/metrics":                        {403, 401, 401, 401, 200, 200},
			"/stopz":                          {403, 401, 401, 401, 503, 503}, // Neither of two can stop.
			"/debug/pprof/":                   {403, 401, 401, 401, 403, 200},
			"/debug/pprof/heap":               {403, 401, 401, 401, 403, 200},
			"/debug/pprof/trace?seconds=0.01": {403, 401, 401, 401, 403, 200},
			"/debug/pprof/profile?seconds=1":  {403, 401, 401, 401, 403, 200},
		} {
			for i, try := range [6][3]string{
				{"http", "root", root}, {"https"}, {"https", "root", idle}, {"https", "root"}, {"https", "idle", idle}, {"https", "root", root},
			} {
				got, body := get(try[0]+"://"+n.HTTPAddress+path, try[1], try[2])
				if got != want[i] || path == "/metrics" && strings.Contains(body, root) {
					t.Errorf("%s of %s, try %d: status %d, want %d: %.200s", path, n.Name, i, got, want[i], body)
				}
			}
		}
	}
	n := c.Follower()
	restartWith(n, func(config *server.Config) { config.PublicMetrics = true })
	if got, body := get("http://"+n.HTTPAddress+"/metrics", "", ""); got != 200 || !strings.Contains(body, "ferry_certificate_expiry_timestamp_seconds") {
		t.Errorf("public metrics gave %d", got)
	}
}

func TestAPeerNeedsTheClustersCertificate(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	n, foreign := c.Leader(), nodetest.NewCerts(t)
	identity := n.Running.Cluster().Identity()
	route := &peerpb.Route{ClusterId: identity.ClusterId, NodeId: identity.Member.Id, Epoch: 1}
	for who, config := range map[string]*tls.Config{
		"its own": showing(t, c, c.Certs), "plaintext": nil, "no certificate": c.TLS(), "another cluster's": showing(t, c, foreign),
	} {
		_, err := peerpb.NewPeerClient(connect(t, n.Running.PeerAddress(), config)).Probe(c.Context(), &peerpb.ProbeRequest{Route: route})
		if (err == nil) != (who == "its own") {
			t.Errorf("a probe with %s gave %v", who, err)
		}
	}
	if _, err := apipb.NewAdminClient(connect(t, n.Address, showing(t, c, foreign))).Identify(c.Context(), &apipb.Empty{}); err == nil {
		t.Error("the client port took another cluster's certificate")
	}
	if c.Logged("TLS handshake with a peer failed") == nil {
		t.Error("the log does not say why")
	}

	// The leader checks a node too, even one that would have it.
	both := foreign.CA + ".both"
	must(t, os.WriteFile(both, append(readFile(t, foreign.CA), readFile(t, c.Certs.CA)...), 0o600))
	for who, config := range map[string]server.Config{"unsecured": {}, "foreign": {TLSCert: foreign.Cert, TLSKey: foreign.Key, PeerCA: both}} {
		config.Dir, config.Name, config.Listen, config.PeerListen = t.TempDir(), who, "127.0.0.1:0", "127.0.0.1:0"
		outsider, err := server.Start(config)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err = n.Admin().JoinCluster(ctx, outsider.Cluster().Identity().Member)
		cancel()
		if err == nil || outsider.Cluster().Identity().ClusterId != "" {
			t.Errorf("the %s node was adopted: %v", who, err)
		}
		must(t, outsider.Close())
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func TestLongTheAuthorityChangesWithNoRestart(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	old, next := c.TLS(), nodetest.NewCerts(t)
	served := func(config *tls.Config, address string) error {
		config = config.Clone()
		config.NextProtos = []string{"h2", "http/1.1"}
		conn, err := tls.Dial("tcp", address, config)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	// A certificate without its key is not taken up.
	must(t, os.WriteFile(c.Certs.Cert, readFile(t, next.Cert), 0o600))
	c.Eventually(func() error {
		must(t, served(old, c.Nodes[0].Address))
		if c.Logged("keeping the old certificate") == nil {
			return io.EOF
		}
		return nil
	})
	must(t, os.WriteFile(c.Certs.Key, readFile(t, next.Key), 0o600))
	must(t, os.WriteFile(c.Certs.CA, readFile(t, next.CA), 0o600))
	for _, n := range c.Nodes {
		c.Eventually(func() error { return served(c.TLS(), n.Address) })
		must(t, served(c.TLS(), n.HTTPAddress))
		if served(old, n.Address) == nil {
			t.Errorf("%s still shows the old certificate", n.Name)
		}
	}
	c.Join() // It knows only the new authority, and both dials and is dialled.
	c.Verify()
}

// stallingConn drops nothing, but holds what is written to it while a follower is to lag.
type stallingConn struct {
	net.Conn
	stalled *atomic.Bool
}

func (c stallingConn) Write(data []byte) (int, error) {
	for c.stalled.Load() {
		time.Sleep(time.Millisecond)
	}
	return c.Conn.Write(data)
}

func TestLongAFollowerThatLagsAdmitsNoRemovedUser(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 3)
	secret, leader, behind := c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "*", "")), c.Nodes[0], c.Nodes[1]
	var stalled atomic.Bool
	defer stalled.Store(false)
	behindAt := behind.Running.PeerAddress()
	restartWith(leader, func(config *server.Config) {
		dial := config.DialPeer
		config.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			if err == nil && address == behindAt {
				conn = stallingConn{conn, &stalled}
			}
			return conn, err
		}
	})
	// It then goes on forwarding to a leader that it does not hear from.
	restartWith(behind, func(config *server.Config) { config.Tuning.ElectionTimeout = 10 * time.Second })
	c.Elect(leader)
	shop := signed(connect(t, behind.Address, c.TLS()), "shop", secret)
	_, err := shop.send(c.Context(), "orders", &apipb.Message{Id: "before"})
	must(t, err)

	stalled.Store(true)
	_, err = leader.Admin().DeleteUser(c.Context(), &apipb.Name{Name: "shop"})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, err = shop.send(ctx, "orders", &apipb.Message{Id: "after"}); err == nil || behind.Running.Cluster().FSM().User("shop") == nil {
		t.Fatalf("the send gave %v, and the follower has the user %t", err, behind.Running.Cluster().FSM().User("shop") != nil)
	}
	stalled.Store(false)
	if _, err = shop.send(c.Context(), "orders", &apipb.Message{Id: "after"}); status.Code(err) != codes.Unauthenticated {
		t.Fatalf("once it had caught up, the send gave %v", err)
	}
}

// Clients still have the address of a node whose disk was replaced.
func TestANodeInNoClusterCallsNoCredentialWrong(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	secret := c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "orders", ""))
	shop := signed(connect(t, c.Spare().Address, c.TLS()), "shop", secret)
	if _, err := shop.send(c.Context(), "orders", &apipb.Message{Id: "a"}); status.Code(err) != codes.Unavailable {
		t.Errorf("a send gave %v", err)
	}
	if _, err := shop.admin().ClusterStatus(shop.context(c.Context()), &apipb.Empty{}); status.Code(err) != codes.Unavailable {
		t.Errorf("status gave %v", err)
	}
}

func TestLongUsersOutliveCrashesSnapshotsAndTheLeader(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.CheckpointBytes, tuning.TrailingBytes = 1, 1 })
	old := c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "orders", ""))
	rotated, err := c.Leader().Admin().RotateSecret(c.Context(), &apipb.RotateRequest{Name: "shop", GraceMs: time.Hour.Milliseconds()})
	must(t, err)
	c.Nodes[0].Crash()
	c.Nodes[0].Start()
	joined := c.Join()
	c.Verify()
	if joined.Metric("ferry_corrections_total", "snapshot") == 0 {
		t.Error("the new node got no snapshot")
	}
	conn := connect(t, joined.Address, c.TLS())
	for i, secret := range []string{old, rotated.Secret} {
		_, err := signed(conn, "shop", secret).send(c.Context(), "orders", &apipb.Message{Id: fmt.Sprint(i)})
		must(t, err)
	}
	c.Advance(2 * time.Hour)
	c.Eventually(func() error {
		if _, err := signed(conn, "shop", old).send(c.Context(), "orders", &apipb.Message{Id: "late"}); status.Code(err) != codes.Unauthenticated {
			return fmt.Errorf("past its grace, the old secret gave %w", err)
		}
		return nil
	})

	// With no leader, status still works, and still takes a credential.
	c.Nodes[0].Stop()
	c.Eventually(func() error {
		if joined.Running.Cluster().Leadership().LeaderID != "" {
			return io.EOF
		}
		return nil
	})
	time.Sleep(time.Second) // Its last word from a leader runs out.
	for secret, want := range map[string]codes.Code{rotated.Secret: codes.OK, "wrong": codes.Unavailable} {
		shop := signed(conn, "shop", secret)
		if _, err := shop.admin().ClusterStatus(shop.context(c.Context()), &apipb.Empty{}); status.Code(err) != want {
			t.Errorf("status gave %v, want %v", err, want)
		}
	}
}

func TestListsHoldOnlyWhatTheCallerHasAGrantOn(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	conn := connect(t, c.Leader().Address, c.TLS())
	root := signed(conn, "root", c.AddUser("root", grant(apipb.Right_RIGHT_ADMIN, "*", "")))
	team := signed(conn, "team", c.AddUser("team", grant(apipb.Right_RIGHT_ADMIN, "mine", "")))
	for _, topic := range []string{"a", "b", "mine", "z"} {
		_, err := root.send(c.Context(), topic, &apipb.Message{Id: "in-" + topic})
		must(t, err)
		_, err = root.send(c.Context(), topic, &apipb.Message{Id: "half", Transactional: true})
		must(t, err)
		_, err = root.admin().Receive(root.context(c.Context()), &apipb.ReceiveRequest{Topic: "mine", Group: topic, MaxMessages: 1, InvisibleMs: 1000})
		must(t, err)
	}
	ctx := team.context(c.Context())
	topics, err := team.admin().ListTopics(ctx, &apipb.Page{Limit: 1})
	must(t, err)
	groups, err := team.admin().ListGroups(ctx, &apipb.Page{})
	must(t, err)
	after, err := team.admin().ListTopics(ctx, &apipb.Page{After: "mine"})
	must(t, err)
	topic, err := team.admin().DescribeTopic(ctx, &apipb.Name{Name: "mine"})
	must(t, err)
	found, err := team.admin().FindMessages(ctx, &apipb.FindRequest{MessageId: "in-mine"})
	must(t, err)
	hidden, err := team.admin().FindMessages(ctx, &apipb.FindRequest{MessageId: "in-z"})
	must(t, err)
	open, err := team.admin().ListTransactions(ctx, &apipb.TransactionsRequest{})
	must(t, err)
	counts := fmt.Sprint(len(topics.Topics), len(groups.Groups), len(after.Topics), len(topic.Readers), len(found.Found), len(hidden.Found), len(open.Transactions))
	if counts != "1 1 0 1 1 0 1" || topics.Topics[0].Name != "mine" || found.Found[0].Delivery.Topic != "mine" || len(found.Found[0].Fates) != 1 {
		t.Fatalf("the lists have %s items: %v, %v", counts, topics, found)
	}
	_, err = root.admin().Receive(root.context(c.Context()), &apipb.ReceiveRequest{Topic: "z", Group: "mine", MaxMessages: 1, InvisibleMs: 1000})
	must(t, err)
	_, err = root.send(c.Context(), "mine", &apipb.Message{Id: "lite", LiteTopic: "room"})
	must(t, err)
	_, err = root.admin().SyncLite(root.context(c.Context()), &apipb.SyncLiteRequest{Topic: "mine", Group: "theirs", ClientId: "them", LiteTopics: []string{"room"}})
	must(t, err)
	group, err := team.admin().DescribeGroup(ctx, &apipb.Name{Name: "mine"})
	must(t, err)
	lites, err := team.admin().ListLiteTopics(ctx, &apipb.LiteTopicsRequest{Topic: "mine"})
	must(t, err)
	if len(group.Topics) != 1 || len(lites.LiteTopics) != 1 || lites.LiteTopics[0].Group != "" {
		t.Errorf("others' names show in %v and %v", group, lites)
	}
	// Leaving the topic out is no way to another's transaction, nor a lite parent to its topic.
	_, ending := team.admin().EndTransaction(ctx, &apipb.EndTransactionRequest{MessageId: "half"})
	_, binding := team.admin().UpdateGroup(ctx, &apipb.GroupRequest{Name: "mine", Config: &apipb.GroupConfig{LiteParent: new("a")}})
	if status.Code(ending) != codes.PermissionDenied || status.Code(binding) != codes.PermissionDenied {
		t.Errorf("ending gave %v, and binding %v", ending, binding)
	}
}

func TestLongATransactionCheckGoesOnlyToASenderOfItsTopic(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	conn := connect(t, c.Leader().Address, c.TLS())
	shop := signed(conn, "shop", c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "orders", "")))
	spy := signed(conn, "spy", c.AddUser("spy", grant(apipb.Right_RIGHT_SEND, "other", "")))
	_, err := c.Leader().Admin().SetSettings(c.Context(), &apipb.Settings{TxnCheckAfterMs: new(int64(10)), TxnCheckEveryMs: new(int64(100))})
	must(t, err)
	// Both claim one client id and the topic, and the newest stream is asked first.
	checked := make(chan string, 2)
	for _, who := range []visitor{shop, spy} {
		stream, err := rmqpb.NewMessagingServiceClient(conn).Telemetry(who.context(c.Context()), grpc.WaitForReady(true))
		must(t, err)
		must(t, stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{
			PubSub: &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{Topics: []*rmqpb.Resource{{Name: "orders"}}}},
		}}}))
		_, err = stream.Recv()
		must(t, err)
		go func() {
			_, _ = stream.Recv()
			checked <- who.headers["authorization"]
		}()
	}
	// Nor can a third unregister them, or crowd their streams out.
	idle := signed(conn, "idle", c.AddUser("idle")).context(c.Context())
	_, err = rmqpb.NewMessagingServiceClient(conn).NotifyClientTermination(idle, &rmqpb.NotifyClientTerminationRequest{})
	must(t, err)
	for range 20 {
		stream, err := rmqpb.NewMessagingServiceClient(conn).Telemetry(idle)
		must(t, err)
		_, err = stream.Header()
		must(t, err)
	}
	_, err = shop.send(c.Context(), "orders", &apipb.Message{Id: "half", Transactional: true})
	must(t, err)
	select {
	case who := <-checked:
		if !strings.Contains(who, "Credential=shop,") {
			t.Fatalf("the check went to %s", who)
		}
	case <-time.After(nodetest.Timeout / 2):
		t.Fatal("nobody was asked")
	}
}

func TestAStreamEndsWithItsSecret(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	shop := signed(connect(t, c.Leader().Address, c.TLS()), "shop", c.AddUser("shop"))
	stream, err := rmqpb.NewMessagingServiceClient(shop.conn).Telemetry(shop.context(c.Context()))
	must(t, err)
	_, err = stream.Header()
	must(t, err)
	_, err = c.Leader().Admin().RotateSecret(c.Context(), &apipb.RotateRequest{Name: "shop"})
	must(t, err)
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("the stream gave %v", err)
	}
}

func TestLongUnauthenticatedCallsAreFewAndTimeOut(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	conn := connect(t, c.Leader().Address, c.TLS())
	// Each opens a call, and never sends its request.
	var silent []grpc.ClientStream
	for range server.MaxUnauthenticatedCalls {
		stream, err := conn.NewStream(c.Context(), &grpc.StreamDesc{ClientStreams: true}, apipb.Admin_Send_FullMethodName)
		must(t, err)
		silent = append(silent, stream)
	}
	identify := func(v visitor) codes.Code {
		_, err := v.admin().Identify(v.context(c.Context()), &apipb.Empty{})
		return status.Code(err)
	}
	if outsider, user := identify(visitor{conn: conn}), identify(signed(conn, "shop", c.AddUser("shop"))); outsider != codes.Unavailable || user != codes.OK {
		t.Fatalf("past the limit an unauthenticated call got %v, and a user %v", outsider, user)
	}
	for _, stream := range silent {
		if err := stream.RecvMsg(&apipb.SendResponse{}); status.Code(err) != codes.DeadlineExceeded || errors.Is(stream.Context().Err(), context.DeadlineExceeded) {
			t.Fatalf("a silent call ended with %v", err)
		}
	}
	c.Eventually(func() error {
		if got := identify(visitor{conn: conn}); got != codes.Unauthenticated {
			return fmt.Errorf("an unauthenticated call got %v", got)
		}
		return nil
	})
}

func TestLongANewCommandWaitsUntilEveryMemberKnowsIt(t *testing.T) {
	t.Parallel()
	levels := map[string]uint32{"n1": 1, "n2": 1, "n3": 1}
	c := nodetest.Start(t, 3, func(name string, tuning *cluster.Tuning) { tuning.FeatureLevel = levels[name] })
	add := func() error {
		_, err := c.Nodes[0].Admin().CreateUser(c.Context(), &apipb.CreateUserRequest{Name: "shop"})
		return err
	}
	for _, n := range c.Nodes {
		n.Stop()
		if n != c.Nodes[0] { // Even a member that is down holds it back.
			if err := add(); fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION || !strings.Contains(err.Error(), n.Name) {
				t.Fatalf("before %s was upgraded, adding a user gave %v", n.Name, err)
			}
		}
		delete(levels, n.Name)
		n.Start()
		c.Eventually(n.Running.Ready)
	}
	c.Eventually(add)
	c.Verify()
}

func TestAConnectionPastTheLimitIsClosed(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	restartWith(n, func(config *server.Config) { config.MaxConnections = 2 })
	identify := func(conn *grpc.ClientConn) error {
		_, err := apipb.NewAdminClient(conn).Identify(c.Context(), &apipb.Empty{})
		return err
	}
	first, second, third := connect(t, n.Address, nil), connect(t, n.Address, nil), connect(t, n.Address, nil)
	must(t, identify(first))
	must(t, identify(second))
	if err := identify(third); status.Code(err) != codes.Unavailable || n.Metric("ferry_connections") != 2 || n.Metric("ferry_connections_refused_total") == 0 {
		t.Fatalf("the third gave %v, with %v open", err, n.Metric("ferry_connections"))
	}
	must(t, identify(first))
	must(t, second.Close())
	c.Eventually(func() error { return identify(connect(t, n.Address, nil)) })
	if c.Logged("raise --max-connections") == nil {
		t.Error("the log does not say why")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
