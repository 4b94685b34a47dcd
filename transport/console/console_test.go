package console

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// rig is a console whose admin API agrees to everything.
type rig struct {
	grpc.ClientConnInterface
	mux     http.ServeMux
	invoked atomic.Int64
	during  func()
	budget  *memory.Budget
}

func (r *rig) Invoke(context.Context, string, any, any, ...grpc.CallOption) error {
	r.invoked.Add(1)
	r.during()
	return nil
}

func newRig(secured bool) *rig {
	r := &rig{during: func() {}, budget: memory.New(memory.Config{})}
	Mount(&r.mux, Config{
		Admin:   func(_, _ string) apipb.AdminClient { return apipb.NewAdminClient(r) },
		Secured: secured, Hosts: []string{"", "Ferry.Internal"}, Logger: hclog.NewNullLogger(), Now: time.Now, Memory: r.budget,
	})
	return r
}

type headers = map[string]string

// ask makes a request such as "GET /". Its headers add to those of the console's own page.
func (r *rig) ask(origin, route, body string, more headers) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request := httptest.NewRequest(method, origin+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	for name, value := range more {
		request.Header.Set(name, value)
	}
	response := httptest.NewRecorder()
	r.mux.ServeHTTP(response, request)
	return response
}

const (
	loopback  = "http://127.0.0.1:8083"
	encrypted = "https://ferry.example:8083"
	api       = "POST /console/api/"
)

func allRoutes(t *testing.T) []string {
	routes := []string{"GET /", api + "Session", api + "SignIn"}
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		routes = append(routes, api+name)
	}
	err := fs.WalkDir(files, "web", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != "web/index.html" {
			routes = append(routes, "GET /console"+strings.TrimPrefix(name, "web"))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return append(routes, api+"SignOut") // It ends the session that the others use.
}

func (r *rig) signIn(t *testing.T) (authorization string) {
	var reply struct{ Token string }
	if response := r.ask(encrypted, api+"SignIn", `{"key":"k","secret":"s"}`, nil); json.Unmarshal(response.Body.Bytes(), &reply) != nil || reply.Token == "" {
		t.Fatalf("sign in: %s", response.Body)
	}
	return "Bearer " + reply.Token
}

func TestEveryRouteRefusesAnotherSite(t *testing.T) {
	foreign := []headers{
		{"Sec-Fetch-Site": "cross-site"},
		{"Sec-Fetch-Site": "same-site"},
		{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
	}
	// A browser sends no Sec-Fetch-Site to a remote node in plaintext.
	foreignPosts := []headers{
		{"Origin": "http://elsewhere.example"}, {"Origin": "http://127.0.0.1:9999"}, {"Origin": "https://ferry.example:9999"}, {"Origin": "null"},
		{"Content-Type": ""}, {"Content-Type": "text/plain"}, {"Content-Type": "text/plain; application/json"},
		{"Content-Type": "application/x-www-form-urlencoded"}, {"Content-Type": "multipart/form-data; boundary=x"},
	}
	for origin, r := range map[string]*rig{loopback: newRig(false), encrypted: newRig(true)} {
		var session string
		if origin == encrypted {
			session = r.signIn(t)
		}
		for _, route := range allRoutes(t) {
			attempts, before := slices.Clone(foreign), r.invoked.Load()
			if route != "GET /" {
				attempts = append(attempts, headers{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
			}
			if strings.HasPrefix(route, api) {
				attempts = append(attempts, foreignPosts...)
			}
			for _, attempt := range attempts {
				attempt["Authorization"] = session
				if response := r.ask(origin, route, "{}", attempt); response.Code != http.StatusForbidden || r.invoked.Load() != before {
					t.Errorf("%s at %s with %v: status %d, and %d calls made", route, origin, attempt, response.Code, r.invoked.Load()-before)
				}
			}

			own := r.ask(origin, route, "{}", headers{"Authorization": session, "Origin": origin, "Sec-Fetch-Site": "same-origin"})
			if own.Code != http.StatusOK && (route != api+"SignIn" || origin != loopback) {
				t.Errorf("%s at %s from its own page: status %d: %s", route, origin, own.Code, own.Body)
			}
			if policy := own.Header().Get("Content-Security-Policy"); !strings.Contains(policy, "frame-ancestors 'none'") || own.Header().Get("Content-Type") == "" {
				t.Errorf("%s has the headers %v", route, own.Header())
			}
		}
	}
}

func TestALinkOpensThePageAndNoOtherMethodReachesACall(t *testing.T) {
	r := newRig(false)
	if response := r.ask(loopback, "GET /", "", headers{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}); response.Code != http.StatusOK {
		t.Errorf("a link from another site: status %d", response.Code)
	}
	for _, method := range []string{"GET", "HEAD", "PUT", "DELETE", "OPTIONS"} {
		response := r.ask(loopback, method+" /console/api/CancelTimers", "{}", headers{"Origin": "http://elsewhere.example", "Access-Control-Request-Method": "POST"})
		if response.Code < 400 || response.Header().Get("Access-Control-Allow-Origin") != "" || r.invoked.Load() > 0 {
			t.Errorf("%s: status %d, headers %v, %d calls made", method, response.Code, response.Header(), r.invoked.Load())
		}
	}
}

func TestAnUnsecuredConsoleAnswersOnlyToItsOwnNames(t *testing.T) {
	r := newRig(false)
	for host, answers := range map[string]bool{
		"127.0.0.1:8083": true, "10.1.2.3": true, "[::1]:8083": true, "localhost:9000": true, "LOCALHOST.": true, "ferry.internal:8083": true,
		"rebound.example:8083": false, "127.0.0.1.example": false, "localhost.example": false, "x.ferry.internal": false, ":8083": false,
	} {
		for _, route := range allRoutes(t) {
			response := r.ask("http://"+host, route, "{}", headers{"Origin": "http://" + host, "Sec-Fetch-Site": "same-origin"})
			if refused := response.Code == http.StatusForbidden && strings.Contains(response.Body.String(), "--console-hosts"); refused == answers {
				t.Errorf("%s at %s: status %d", route, host, response.Code)
			}
		}
	}
}

func TestASecuredConsoleServesNothingInPlaintext(t *testing.T) {
	r := newRig(true)
	session, before := r.signIn(t), r.invoked.Load()
	for _, route := range allRoutes(t) {
		response := r.ask("http://ferry.example:8083", route, `{"key":"k","secret":"s"}`, headers{"Authorization": session})
		if path, isFile := strings.CutPrefix(route, "GET "); isFile && response.Header().Get("Location") != encrypted+path {
			t.Errorf("%s leads to %q", route, response.Header().Get("Location"))
		} else if !isFile && (response.Code != http.StatusUnauthorized || r.invoked.Load() != before) {
			t.Errorf("%s: status %d, and %d calls made", route, response.Code, r.invoked.Load()-before)
		}
	}
}

func TestABadRequestIsRefusedWithItsReason(t *testing.T) {
	r := newRig(true)
	session := r.signIn(t)
	for _, test := range []struct {
		route, body, says string
		status            int
	}{
		{api + "ListTopics", strings.Repeat(" ", requestBytes-2) + "{}", "topics", 200},
		{api + "ListTopics", strings.Repeat(" ", requestBytes-1) + "{}", "65536 bytes", 413},
		{api + "SignIn", strings.Repeat(" ", requestBytes+1), "65536 bytes", 413},
		{api + "ListTopics", "", "not a Page", 400},
		{api + "ListTopics", `{"limit":-1}`, "not a Page", 400},
		{api + "ListTopics", `{"unknown":1}`, "unknown field", 400},
		{api + "ListTopics", strings.Repeat("[", requestBytes), "not a Page", 400},
		{api + "SignIn", `{"secret":hunter2}`, `"a sign-in is a JSON object with a key and a secret"`, 400},
		{api + "%3Cb%3E", "{}", `\u003cb\u003e`, 404},
		{"GET /console/replies.d.ts", "", "not found", 404},
		{"GET /console/%2e%2e/api.go", "", "not found", 404},
		{"GET /console/views", "", "not found", 404},
		{"GET /console/", "", "not found", 404},
	} {
		if response := r.ask(encrypted, test.route, test.body, headers{"Authorization": session}); response.Code != test.status || !strings.Contains(response.Body.String(), test.says) {
			t.Errorf("%s with %.20q: status %d: %s", test.route, test.body, response.Code, response.Body)
		}
	}
}

func TestCallsUnderWayAreBounded(t *testing.T) {
	r, entered, release := newRig(false), make(chan bool, maxCalls+1), make(chan bool)
	r.during = func() {
		entered <- true
		<-release
	}
	var held sync.WaitGroup
	for range maxCalls {
		held.Go(func() { r.ask(loopback, api+"ListTopics", "{}", nil) })
		<-entered
	}
	if response := r.ask(loopback, api+"ListTopics", "{}", nil); !strings.Contains(response.Body.String(), "OVERLOADED") {
		t.Errorf("one call too many: %s", response.Body)
	}
	close(release)
	held.Wait()
	if response := r.ask(loopback, api+"ListTopics", "{}", nil); response.Code != http.StatusOK {
		t.Errorf("a call after the others: %s", response.Body)
	}
}

// browser notes how things stand when a reply is written to it.
type browser struct {
	*httptest.ResponseRecorder
	budget   *memory.Budget
	counted  int64
	deadline time.Time
}

func (b *browser) SetWriteDeadline(deadline time.Time) error {
	b.deadline = deadline
	return nil
}

func (b *browser) Write(data []byte) (int, error) {
	b.counted = b.budget.InFlight()
	return b.ResponseRecorder.Write(data)
}

func TestAReplyIsCountedWhileItIsWrittenAndHasADeadline(t *testing.T) {
	r := newRig(false)
	reader := &browser{ResponseRecorder: httptest.NewRecorder(), budget: r.budget}
	request := httptest.NewRequest(http.MethodPost, loopback+"/console/api/ListTopics", strings.NewReader("{}"))
	request.Header.Set("Content-Type", "application/json")
	r.mux.ServeHTTP(reader, request)
	if reader.Code != http.StatusOK || reader.counted == 0 || reader.deadline.IsZero() || r.budget.InFlight() != 0 {
		t.Errorf("status %d, by %v; %d bytes were counted, and %d still are", reader.Code, reader.deadline, reader.counted, r.budget.InFlight())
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
