package server_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/security/certs"
)

func grant(right apipb.Right, topics, groups string) *apipb.Grant {
	return &apipb.Grant{Right: right, Topics: topics, Groups: groups}
}

// Every request names the topic "orders" and the group "billing".
var tableUsers = map[string][]*apipb.Grant{
	"idle":         nil,
	"monitor":      {monitor},
	"sender":       {grant(apipb.Right_RIGHT_SEND, "ord*", "")},
	"consumer":     {grant(apipb.Right_RIGHT_CONSUME, "orders", "bill*")},
	"other-group":  {grant(apipb.Right_RIGHT_CONSUME, "orders", "shipping")},
	"other-topic":  {grant(apipb.Right_RIGHT_CONSUME, "audit", "*")},
	"team-admin":   {grant(apipb.Right_RIGHT_ADMIN, "orders", "billing")},
	"other-admin":  {grant(apipb.Right_RIGHT_ADMIN, "orders-eu*", "")},
	"topics-admin": {grant(apipb.Right_RIGHT_ADMIN, "*", "shipping")},
	"root":         {grant(apipb.Right_RIGHT_ADMIN, "*", "")},
}

const (
	anyone    = "anyone"
	everyUser = "idle monitor sender consumer other-group other-topic team-admin other-admin topics-admin root"
)

// admitted lists, for the users that may call them, every RPC of the client port.
// A full name overrides the short one that two services share.
var admitted = map[string]string{
	anyone: "Check List Watch",
	everyUser: "Identify ClusterStatus GetSettings ListTopics ListGroups RankTopics RankGroups Overview DryRun DescribeSchedule ServerReflectionInfo " +
		"PullMessage UpdateOffset GetOffset QueryOffset",
	"sender consumer other-group team-admin topics-admin root": "DescribeTopic ListTimers CountTimers ListSchedules ListLiteTopics QueryRoute",
	"sender team-admin topics-admin root": "Send CancelTimers RescheduleTimer EndTransaction ListTransactions " +
		"AwaitChecks SendMessage RecallMessage CreateSchedule UpdateSchedule",
	// No such schedule exists. See TestASchedulesTopicDecidesWhoMayUseIt.
	"sender team-admin other-admin topics-admin root":   "DeleteSchedule PauseSchedule TriggerSchedule",
	"consumer other-group team-admin topics-admin root": "BrowseMessages FindMessages",
	"consumer team-admin root": "History ListClients Receive Ack ChangeInvisible DeadLetter SyncLite QueryAssignment ReceiveMessage AckMessage " +
		"ChangeInvisibleDuration ForwardMessageToDeadLetterQueue SyncLiteSubscription ferry.v1.Admin.Heartbeat",
	"consumer other-topic team-admin root": "DescribeGroup LeaveGroup Heartbeat NotifyClientTermination Telemetry",
	"team-admin topics-admin root":         "CreateTopic UpdateTopic DeleteTopic PauseTimers DeleteLiteTopic ListDeadLetters SearchDeadLetters",
	"team-admin root":                      "CreateGroup UpdateGroup DeleteGroup RedriveDeadLetters PurgeDeadLetters SweepDeadLetters ResetGroup SkipMessage ForgetTopic",
	"root": "RemoveNode TransferLeader VerifyCluster SetSettings Take ListShards AddShard MoveShard RebalanceShards TransferShard " +
		"CreateUser RotateSecret ChangeGrant DeleteUser ListUsers Import DescribeImport",
	"": "InitCluster JoinCluster",
}

type verdict string

const (
	letIn           verdict = "let in"
	unauthenticated verdict = "unauthenticated"
	forbidden       verdict = "forbidden"
)

// visitor is one way of calling.
type visitor struct {
	conn    *grpc.ClientConn
	headers map[string]string
}

func connect(t *testing.T, address string, config *tls.Config) *grpc.ClientConn {
	t.Helper()
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func showing(t *testing.T, c *nodetest.Cluster, own certs.Files) *tls.Config {
	t.Helper()
	shown, err := certs.ToNodes(own)
	if err != nil {
		t.Fatal(err)
	}
	config := c.TLS()
	// Left to itself, a client withholds a certificate that the server would not take.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &shown.Certificates[0], nil }
	return config
}

func (v visitor) context(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(metadata.NewOutgoingContext(ctx, metadata.New(v.headers)), "x-mq-client-id", "me")
}

func signed(conn *grpc.ClientConn, key, secret string) visitor {
	return visitor{conn, access.Sign(key, secret, time.Now())}
}

// overlongToken has AddShard refused once its caller has been let in, so that the cluster stays as it is.
var overlongToken = strings.Repeat("t", 65)

// name fills in the topic and the group, wherever a request has them.
func name(message protoreflect.Message, own string) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		text := map[protoreflect.Name]string{"topic": "orders", "group": "billing", "name": own, "token": overlongToken}[field.Name()]
		switch {
		case field.Name() == "token" && message.Descriptor().Name() != "AddShardRequest":
		case field.Kind() == protoreflect.StringKind && text != "":
			message.Set(field, protoreflect.ValueOfString(text))
		case field.Name() == "messages":
			name(message.Mutable(field).List().AppendMutable().Message(), "")
		case text != "", field.Name() == "message_queue", field.Name() == "settings", field.Name() == "subscription", field.Name() == "config":
			name(message.Mutable(field).Message(), text)
		}
	}
}

func (v visitor) call(t *testing.T, method protoreflect.MethodDescriptor) verdict {
	ctx, cancel := context.WithTimeout(v.context(t.Context()), nodetest.Timeout)
	defer cancel()
	request, reply := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	name(request, map[bool]string{true: "billing", false: "orders"}[strings.HasSuffix(string(method.Name()), "Group")])
	stream, err := v.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: method.IsStreamingClient()},
		"/"+string(method.Parent().FullName())+"/"+string(method.Name()))
	if err == nil {
		if err = stream.SendMsg(request); err == nil || errors.Is(err, io.EOF) {
			err = stream.RecvMsg(reply)
		}
	}
	code := rmqpb.Code_OK
	if field := method.Output().Fields().ByName("status"); field != nil && field.Message() != nil {
		inside := &rmqpb.Status{}
		proto.Merge(inside, reply.Get(field).Message().Interface())
		code = inside.Code
	}
	switch {
	case status.Code(err) == codes.Unauthenticated, code == rmqpb.Code_UNAUTHORIZED:
		return unauthenticated
	case status.Code(err) == codes.PermissionDenied, code == rmqpb.Code_FORBIDDEN:
		return forbidden
	case status.Code(err) == codes.Unavailable, status.Code(err) == codes.DeadlineExceeded, status.Code(err) == codes.Internal:
		return verdict(err.Error())
	}
	return letIn
}

func TestLongEveryRPCChecksItsCaller(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	secrets := map[string]string{}
	for user, grants := range tableUsers {
		secrets[user] = c.AddUser(user, grants...)
	}
	usersOf := map[string]string{}
	for users, methods := range admitted {
		for method := range strings.FieldsSeq(methods) {
			usersOf[method] = users
		}
	}
	for role, n := range map[string]*nodetest.Node{"leader": c.Leader(), "follower": c.Follower()} {
		encrypted, plain := connect(t, n.Address, c.TLS()), connect(t, n.Address, nil)
		undated := signed(encrypted, "root", secrets["root"])
		delete(undated.headers, "x-mq-date-time")
		invalid := map[string]visitor{
			"no credential":            {conn: encrypted},
			"plaintext":                {conn: plain},
			"a valid key in plaintext": signed(plain, "root", secrets["root"]),
			"another's secret":         signed(encrypted, "root", secrets["idle"]),
			"an empty secret":          signed(encrypted, "root", ""),
			"an unknown key":           signed(encrypted, "nobody", ""),
			"an empty key":             signed(encrypted, "", ""),
			"no date":                  undated,
			"no signature":             {encrypted, map[string]string{"authorization": "MQv2-HMAC-SHA1 Credential=root", "x-mq-date-time": "now"}},
		}
		holder := visitor{conn: connect(t, n.Address, showing(t, c, c.Certs))}
		for service, info := range n.Running.Services() {
			descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service))
			if err != nil {
				t.Fatal(err)
			}
			for _, served := range info.Methods {
				method := descriptor.(protoreflect.ServiceDescriptor).Methods().ByName(protoreflect.Name(served.Name))
				users, listed := usersOf[string(method.FullName())]
				if !listed {
					users, listed = usersOf[served.Name]
				}
				if !listed {
					t.Errorf("%s is not in the table", method.FullName())
					continue
				}
				expect := func(who string, v visitor, want verdict) {
					if users == anyone {
						want = letIn
					}
					if got := v.call(t, method); got != want {
						t.Errorf("%s on the %s, with %s: %s, want %s", method.FullName(), role, who, got, want)
					}
				}
				for who, caller := range invalid {
					expect(who, caller, unauthenticated)
				}
				for user, secret := range secrets {
					expect(user, signed(encrypted, user, secret), map[bool]verdict{true: letIn, false: forbidden}[slices.Contains(strings.Fields(users), user)])
				}
				expect("the cluster's certificate", holder, letIn)
			}
		}
		for _, reason := range access.Reasons {
			if n.Metric("ferry_auth_refusals_total", reason) == 0 {
				t.Errorf("the %s counted no refusal as %s", role, reason)
			}
		}
	}
	for user, secret := range secrets {
		if lines := c.Logged(secret); lines != nil {
			t.Errorf("the secret of %s is in the log: %q", user, lines)
		}
	}
}
