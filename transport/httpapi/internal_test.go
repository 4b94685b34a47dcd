package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/msgfile"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// rpcsWithoutARoute are the admin RPCs that no route calls, each with the reason.
var rpcsWithoutARoute = map[string]string{
	"Identify":       "it is how a client finds the other nodes, which GET /v1/cluster lists",
	"InitCluster":    "it takes a certificate of the cluster, which the HTTP port does not ask for",
	"JoinCluster":    "it takes a certificate too",
	"Heartbeat":      "it is for a push consumer; a consumer over HTTP extends its leases",
	"AwaitChecks":    "it is for a producer that stays connected; GET /v1/transactions lists the undecided ones",
	"Import":         "`ferry import` reads the other broker itself, and makes these calls as it goes",
	"DescribeImport": "it is part of `ferry import` too",
	"DryRun":         "it is part of `ferry apply`, whose changes each have a route",

	"ListDeadLetters": "SearchDeadLetters does the same with an empty filter",
}

func TestEveryAdminRPCHasARoute(t *testing.T) {
	var source []byte
	for _, pattern := range []string{"*.go", "../../internal/lookup/*.go", "../../internal/letters/sweep.go", "../../internal/overview/*.go"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			text, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			source = append(source, text...)
		}
	}
	uncalled := map[string]bool{}
	for _, method := range apipb.Admin_ServiceDesc.Methods {
		name := method.MethodName
		if uncalled[name] = !regexp.MustCompile(`\badmin\.` + name + `\b`).Match(source); uncalled[name] && rpcsWithoutARoute[name] == "" {
			t.Errorf("no route calls %s; add one, or give the reason in rpcsWithoutARoute", name)
		}
	}
	for name := range rpcsWithoutARoute {
		if !uncalled[name] {
			t.Errorf("%s has a route, or is no longer an RPC; remove it from rpcsWithoutARoute", name)
		}
	}
}

func TestTheDocumentHasTheFieldsThatASendReads(t *testing.T) {
	_, _, err := msgfile.ParseRequest([]byte(`{"?":1}`))
	_, read, _ := strings.Cut(fmt.Sprint(err), "the fields are ")
	documented := routes().api.OpenAPI().Components.Schemas.Map()["NewMessage"].Properties
	if got, want := slices.Sorted(maps.Keys(documented)), slices.Sorted(strings.SplitSeq(read, ", ")); !slices.Equal(got, want) {
		t.Errorf("newMessage has %q, and package msgfile reads %q", got, want)
	}
}

func TestEverySettingOfATopicOrAGroupCanBeGiven(t *testing.T) {
	var topic TopicSettings
	var group GroupSettings
	err := cmp.Or(
		decode([]byte(`{"type":"fifo","retention":"forever","max_bytes":0,"keep_unacked":false,"lite_idle":"0s","queues":1}`), &topic),
		decode([]byte(`{"max_attempts":1,"backoff":["1s"],"max_hold":"1s","start":"earliest","broadcast":false,"broadcast_timeout":"1s","fifo":false,
			"order_batch":0,"lite_parent":"","exclusive":false,"lite_quota":1}`), &group))
	if err != nil {
		t.Fatal(err)
	}
	for _, config := range []protoreflect.Message{topic.request("t").Config.ProtoReflect(), group.request("g").Config.ProtoReflect()} {
		for i, fields := 0, config.Descriptor().Fields(); i < fields.Len(); i++ {
			if !config.Has(fields.Get(i)) {
				t.Errorf("nothing sets %s", fields.Get(i).FullName())
			}
		}
	}
}

// A repeat may go to a node of another version.
func TestTheIDOfAnIdempotencyKeyNeverChanges(t *testing.T) {
	if got := messageID("", "1", 0); got != "AF657CC37C00B9AC754F235CB796581807" {
		t.Errorf("the id is %s", got)
	}
}

func TestAnIdempotencyKeyWaitsForAClusterThatComparesContent(t *testing.T) {
	key := func(ctx context.Context, levels ...uint32) (string, error) {
		asked := 0
		level := func() uint32 { asked++; return levels[min(asked, len(levels))-1] }
		return Repeatable{"k"}.key(&call{Context: ctx, server: &server{Config: Config{Level: level}}, request: &http.Request{Header: http.Header{"Idempotency-Key": {"k"}}}})
	}
	if got, err := key(t.Context(), 0, 2, 3); got != "k" || err != nil {
		t.Errorf("a node that catches up gave %q and %v", got, err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := key(ended, 2); fault.CodeOf(err) != apipb.Code_UNAVAILABLE {
		t.Errorf("level 2 gave %v", err)
	}
}

func TestSessionsEndAndAreBounded(t *testing.T) {
	var all sessions
	start := time.Unix(1e9, 0)
	begin := func(key string, at time.Time) string {
		token, err := all.begin(credential{Key: key}, at)
		if err != nil {
			t.Fatal(err)
		}
		return token
	}
	open := func(token string, at time.Time) bool {
		_, found := all.find(token, at)
		return found
	}
	bystander := begin("bystander", start)
	var own []string
	for i := range sessionsEach + 1 {
		own = append(own, begin("busy", start.Add(time.Duration(i))))
	}
	if open(own[0], start) || !open(own[1], start) || !open(bystander, start) || open("", start) {
		t.Error("one sign-in too many must end that user's oldest session, and no other")
	}
	if end := start.Add(sessionTTL); !open(bystander, end.Add(-1)) || open(bystander, end) {
		t.Error("a session must end after sessionTTL")
	}

	for i := len(all.open); i < maxSessions; i++ {
		all.open[[32]byte{byte(i), byte(i >> 8)}] = session{user: credential{Key: fmt.Sprint(i)}, ends: start.Add(time.Hour)}
	}
	if _, err := all.begin(credential{Key: "late"}, start); err == nil {
		t.Error("a full table took another session")
	}
	begin("late", start.Add(time.Hour))
}
