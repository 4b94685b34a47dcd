package server_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// browser makes the calls of the console's page.
type browser struct {
	t      *testing.T
	client *http.Client
	url    string
	// host replaces the name in url, if set.
	host string
}

type consoleReply struct{ Code, Message, Token string }

func (b browser) call(name, token, body string) (reply consoleReply) {
	b.t.Helper()
	request, err := http.NewRequestWithContext(b.t.Context(), http.MethodPost, b.url+"/console/api/"+name, strings.NewReader(body))
	if err != nil {
		b.t.Fatal(err)
	}
	request.Host = b.host
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	response, err := b.client.Do(request)
	if err != nil {
		b.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		b.t.Fatalf("%s: %v", name, err)
	}
	return reply
}

func (b browser) signIn(key, secret string) consoleReply {
	b.t.Helper()
	return b.call("SignIn", "", `{"key":"`+key+`","secret":"`+secret+`"}`)
}

func newBrowser(t *testing.T, url string, transport *http.Transport) browser {
	t.Cleanup(transport.CloseIdleConnections)
	return browser{t: t, url: url, client: &http.Client{Transport: transport, Timeout: nodetest.Timeout}}
}

// consoleCalls has a request for each call that the console may offer. Any user may
// make those whose request is empty.
var consoleCalls = map[string]string{
	"ClusterStatus": `{}`, "ListTopics": `{}`, "ListGroups": `{}`,

	"DescribeTopic": `{"name":"t"}`, "DescribeGroup": `{"name":"g"}`, "ListTimers": `{"topic":"t"}`, "ListDeadLetters": `{"group":"g"}`,
	"ListLiteTopics": `{"topic":"t"}`, "ListTransactions": `{"topic":"t"}`, "FindMessages": `{"topic":"t","messageId":"m0"}`,

	"CancelTimers": `{"topic":"t","handles":["key:k"]}`, "RescheduleTimer": `{"topic":"t","handle":"h","delayMs":1}`,
	"PauseTimers": `{"topic":"t","paused":true}`, "RedriveDeadLetters": `{"group":"g"}`, "PurgeDeadLetters": `{"group":"g"}`,
	"SkipMessage": `{"topic":"t","group":"g","messageId":"m0"}`, "EndTransaction": `{"topic":"t","messageId":"m0"}`,
}

// sessionsOfRemovedUsers returns a token for each node's name and call's name, since the
// first refusal ends a session. One user may not have so many.
func sessionsOfRemovedUsers(t *testing.T, c *nodetest.Cluster, browsers map[*nodetest.Node]browser, grant *apipb.Grant) map[string]string {
	tokens := map[string]string{}
	for names := range slices.Chunk(slices.Collect(maps.Keys(consoleCalls)), 16) {
		user, secret := names[0], c.AddUser(names[0], grant)
		for n, b := range browsers {
			for _, name := range names {
				if tokens[n.Name+name] = b.signIn(user, secret).Token; tokens[n.Name+name] == "" {
					t.Fatalf("%s could not sign in to %s", user, n.Name)
				}
			}
		}
		if _, err := c.Leader().Admin().DeleteUser(c.Context(), &apipb.Name{Name: user}); err != nil {
			t.Fatal(err)
		}
	}
	return tokens
}

func TestLongEveryConsoleCallNeedsASessionAndAGrantOnLeaderAndFollower(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	leader, everything := c.Leader(), &apipb.Grant{Right: apipb.Right_RIGHT_ADMIN, Topics: "*"}
	leader.Send("t", nodetest.Messages("m", 1)...)
	leader.Take("t", "g", 1, lease)
	rootSecret := c.AddUser("root", everything)
	outsiderSecret := c.AddUser("outsider", &apipb.Grant{Right: apipb.Right_RIGHT_ADMIN, Topics: "other"})

	browsers := map[*nodetest.Node]browser{}
	for _, n := range c.Nodes {
		browsers[n] = newBrowser(t, "https://"+n.HTTPAddress, &http.Transport{TLSClientConfig: c.TLS()})
	}
	removed := sessionsOfRemovedUsers(t, c, browsers, everything)

	for n, b := range browsers {
		plain := newBrowser(t, "http://"+n.HTTPAddress, &http.Transport{})
		for _, reply := range []consoleReply{b.signIn("", ""), b.signIn("root", ""), b.signIn("root", outsiderSecret), b.signIn("nobody", rootSecret), plain.signIn("root", rootSecret)} {
			if reply.Code != "UNAUTHENTICATED" || reply.Token != "" {
				t.Errorf("a bad sign-in to %s: %+v", n.Name, reply)
			}
		}

		root, outsider, signedOut := b.signIn("root", rootSecret).Token, b.signIn("outsider", outsiderSecret).Token, b.signIn("root", rootSecret).Token
		b.call("SignOut", signedOut, "{}")

		for _, method := range apipb.Admin_ServiceDesc.Methods {
			name := method.MethodName
			body, offered := consoleCalls[name]
			expect := func(who string, reply consoleReply, code string) {
				if reply.Code != code {
					t.Errorf("%s through %s, %s: got %+v, not %q", name, n.Name, who, reply, code)
				}
			}
			for who, token := range map[string]string{"with no token": "", "with a made-up one": "ABC", "with the secret": rootSecret, "signed out": signedOut, "removed": removed[n.Name+name]} {
				expect(who, b.call(name, token, body), "UNAUTHENTICATED")
			}
			expect("in plaintext", plain.call(name, root, body), "UNAUTHENTICATED")
			if !offered {
				expect("as root", b.call(name, root, "{}"), "UNSUPPORTED")
				continue
			}
			expect("with other grants", b.call(name, outsider, body), map[bool]string{true: "FORBIDDEN"}[body != "{}"])
			// Two of the requests name nothing that exists, which only the broker can tell.
			expect("as root", b.call(name, root, body), map[string]string{"RescheduleTimer": "INVALID_HANDLE", "EndTransaction": "INVALID_TRANSACTION"}[name])
		}
	}
	for _, secret := range []string{rootSecret, outsiderSecret} {
		if lines := c.Logged(secret); len(lines) > 0 {
			t.Errorf("a secret was logged: %q", lines)
		}
	}
}

func TestAnUnsecuredConsoleAnswersToTheNamesThatItsNodeWasGiven(t *testing.T) {
	t.Parallel()
	config := loopbackConfig(t)
	config.Advertise, config.ConsoleHosts = "clients.test:8081", "proxy.test, service.test:80"
	b := newBrowser(t, "http://"+start(t, config).HTTPAddress(), &http.Transport{})
	for host, code := range map[string]string{"": "", "clients.test:1": "", "proxy.test": "", "service.test": "", "rebound.test": "FORBIDDEN"} {
		if b.host = host; b.call("ClusterStatus", "", "{}").Code != code {
			t.Errorf("the name %q did not get the code %q", host, code)
		}
	}
}
