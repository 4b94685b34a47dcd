package server_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
)

// routeCalls gives, for every route by its operation id, the RPC whose row of admitted it must obey,
// and a query or a body that gets as far as the guard.
var routeCalls = map[string]struct{ rpc, request string }{
	"send": {"Send", `{"body":"x"}`}, "find-messages": {"FindMessages", "?topic=orders&key=k"},
	"skip-message": {"SkipMessage", `{"topic":"orders","message_id":"m","topic_offset":0}`},

	"list-timers": {"ListTimers", ""}, "cancel-timer": {"CancelTimers", `{"key":"k"}`}, "reschedule-timer": {"RescheduleTimer", `{"key":"k","delay":"1h"}`},
	"pause-timers": {"PauseTimers", ""}, "resume-timers": {"PauseTimers", ""}, "count-timers": {"CountTimers", ""}, "list-messages": {"BrowseMessages", ""},

	"list-schedules": {"ListSchedules", "?topic=orders"}, "create-schedule": {"CreateSchedule", `{"name":"nightly","topic":"orders"}`},
	"get-schedule": {"DescribeSchedule", ""}, "update-schedule": {"UpdateSchedule", `{"topic":"orders"}`}, "delete-schedule": {"DeleteSchedule", ""},
	"pause-schedule": {"PauseSchedule", ""}, "resume-schedule": {"PauseSchedule", ""}, "trigger-schedule": {"TriggerSchedule", ""},

	"receive": {"Receive", `{"topic":"orders","wait":"0s"}`}, "ack": {"Ack", `{"topic":"orders","handles":["h"]}`},
	"extend": {"ChangeInvisible", `{"topic":"orders","handle":"h","invisible":"1m"}`}, "release": {"ChangeInvisible", `{"topic":"orders","handle":"h"}`},
	"reject": {"DeadLetter", `{"topic":"orders","handle":"h"}`}, "list-dead-letters": {"SearchDeadLetters", ""},
	"count-dead-letters": {"SearchDeadLetters", ""}, "export-dead-letters": {"SearchDeadLetters", ""},
	"redrive-dead-letters": {"RedriveDeadLetters", `{"all":true}`}, "purge-dead-letters": {"PurgeDeadLetters", `{"all":true}`},

	"list-topics": {"RankTopics", ""}, "create-topic": {"CreateTopic", `{"name":"orders"}`}, "get-topic": {"DescribeTopic", ""},
	"update-topic": {"UpdateTopic", ""}, "delete-topic": {"DeleteTopic", ""},
	"list-groups": {"RankGroups", ""}, "create-group": {"CreateGroup", `{"name":"billing"}`}, "get-group": {"DescribeGroup", ""},
	"update-group": {"UpdateGroup", ""}, "delete-group": {"DeleteGroup", ""},
	"reset-group": {"ResetGroup", `{"topic":"orders","to":"latest"}`}, "forget": {"ForgetTopic", `{"topic":"orders"}`},

	"list-lite-topics": {"ListLiteTopics", ""}, "delete-lite-topic": {"DeleteLiteTopic", ""},
	"subscribe":   {"SyncLite", `{"topic":"orders","client_id":"me","lite_topics":["?"]}`},
	"unsubscribe": {"SyncLite", `{"topic":"orders","client_id":"me","lite_topics":["?"]}`},

	"list-clients": {"ListClients", "?topic=orders&group=billing"},

	"list-transactions": {"ListTransactions", "?topic=orders"},
	"commit":            {"EndTransaction", `{"topic":"orders","id":"t"}`}, "rollback": {"EndTransaction", `{"topic":"orders","id":"t"}`},

	"list-users": {"ListUsers", ""}, "create-user": {"CreateUser", `{"name":"?"}`}, "delete-user": {"DeleteUser", ""}, "rotate-secret": {"RotateSecret", ""},
	"grant": {"ChangeGrant", `{"right":"monitor"}`}, "revoke": {"ChangeGrant", `{"right":"monitor"}`},

	"get-overview": {"Overview", ""}, "get-history": {"History", "?topic=orders&group=billing"},

	"get-cluster": {"ClusterStatus", ""}, "can-stop-node": {"ClusterStatus", ""}, "verify-cluster": {"VerifyCluster", ""},
	"transfer-leader": {"TransferLeader", `{"to":"nobody"}`}, "remove-node": {"RemoveNode", ""},
	"list-shards": {"ListShards", ""}, "add-shard": {"AddShard", ""}, "move-shard": {"MoveShard", `{"from":"a","to":"b"}`},
	"rebalance-shards": {"RebalanceShards", `{"replicas":9}`}, "transfer-shard": {"TransferShard", `{"to":"nobody"}`},
	"get-settings": {"GetSettings", ""}, "update-settings": {"SetSettings", ""}, "backup": {"Take", ""},

	// These need TLS and nothing more. A sign-in has its credential in its body.
	"get-openapi": {"Check", ""}, "get-session": {"Check", ""}, "sign-in": {"Check", ""}, "sign-out": {"Check", ""},
}

func basic(key, secret string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(key+":"+secret))
}

func TestLongEveryRouteChecksItsCaller(t *testing.T) {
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
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: c.TLS()}}
	defer web.CloseIdleConnections()
	ask := func(method, url, authorization, body string, into any) verdict {
		request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
		must(t, err)
		request.Header.Set("Authorization", authorization)
		if request.URL.Path == "/v1/shards" {
			request.Header.Set("Idempotency-Key", overlongToken)
		}
		response, err := web.Do(request)
		must(t, err)
		defer func() { _ = response.Body.Close() }()
		answer, err := io.ReadAll(response.Body)
		must(t, err)
		switch status := response.StatusCode; {
		case status == http.StatusUnauthorized:
			return unauthenticated
		case status == http.StatusForbidden:
			return forbidden
		case status >= http.StatusInternalServerError:
			return verdict(answer)
		case into != nil:
			must(t, json.Unmarshal(answer, into))
		}
		return letIn
	}
	names := strings.NewReplacer("{topic}", "orders", "{group}", "billing", "{schedule}", "nightly", "{name}", "room", "{user}", "nobody", "{node}", "nobody", "{shard}", "9")

	for role, n := range map[string]*nodetest.Node{"leader": c.Leader(), "follower": c.Follower()} {
		base := "https://" + n.HTTPAddress
		var document struct {
			Paths map[string]map[string]struct{ OperationID string }
		}
		ask(http.MethodGet, base+"/v1/openapi.json", "", "", &document)
		tokens := map[string]string{}
		for user, secret := range secrets {
			var session struct{ Token string }
			ask(http.MethodPost, base+"/v1/session", "", fmt.Sprintf(`{"key":%q,"secret":%q}`, user, secret), &session)
			tokens[user] = "Bearer " + session.Token
		}
		invalid := map[string]string{
			"no credential": "", "another's secret": basic("root", secrets["idle"]), "an empty secret": basic("root", ""), "an unknown key": basic("nobody", ""),
			"an empty key": basic("", secrets["root"]), "an unknown token": "Bearer nothing", "an empty token": "Bearer", "a secret as a token": "Bearer " + secrets["root"],
		}
		routes := 0
		for path, operations := range document.Paths {
			for method, operation := range operations {
				routes++
				call, listed := routeCalls[operation.OperationID]
				users, known := usersOf[call.rpc]
				if !listed || !known {
					t.Errorf("%s %s is not in the table", method, path)
					continue
				}
				target, body := names.Replace(path)+"?timeout=1m", call.request
				if query, ok := strings.CutPrefix(body, "?"); ok {
					target, body = target+"&"+query, ""
				}
				expect := func(who, base, authorization string, want verdict) {
					if got := ask(strings.ToUpper(method), base+target, authorization, body, nil); got != want {
						t.Errorf("%s %s on the %s, with %s: %s, want %s", method, path, role, who, got, want)
					}
				}
				expect("a valid key in plaintext", "http://"+n.HTTPAddress, basic("root", secrets["root"]), forbidden)
				if users == anyone {
					expect("no credential", base, "", letIn)
					continue
				}
				for who, authorization := range invalid {
					expect(who, base, authorization, unauthenticated)
				}
				for user, secret := range secrets {
					want := map[bool]verdict{true: letIn, false: forbidden}[slices.Contains(strings.Fields(users), user)]
					expect(user, base, basic(user, secret), want)
					expect(user+"'s token", base, tokens[user], want)
				}
			}
		}
		if routes != len(routeCalls) {
			t.Errorf("the document has %d routes, and the table %d", routes, len(routeCalls))
		}
	}
	for user, secret := range secrets {
		if lines := c.Logged(secret); lines != nil {
			t.Errorf("the secret of %s is in the log: %q", user, lines)
		}
	}
}
