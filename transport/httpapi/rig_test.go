package httpapi_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
)

// A caller makes requests of one node, as `curl -d` does.
type caller struct {
	t       *testing.T
	web     *http.Client
	base    string
	headers http.Header
}

func callerOf(t *testing.T, c *nodetest.Cluster, n *nodetest.Node) caller {
	transport, scheme := &http.Transport{}, "http://"
	if c.Certs.CA != "" {
		transport.TLSClientConfig, scheme = c.TLS(), "https://"
	}
	t.Cleanup(transport.CloseIdleConnections)
	return caller{t, &http.Client{Transport: transport}, scheme + n.HTTPAddress + "/v1", http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
}

func start(t *testing.T) (*nodetest.Cluster, caller) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	return c, callerOf(t, c, c.Leader())
}

func (c caller) with(header, value string) caller {
	c.headers = c.headers.Clone()
	c.headers.Set(header, value)
	return c
}

func (c caller) as(key, secret string) caller {
	return c.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(key+":"+secret)))
}

// request takes a route such as "GET /topics". It has a long timeout, for a busy machine.
func (c caller) request(ctx context.Context, route string, body io.Reader) *http.Request {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	must(c.t, err)
	if !strings.Contains(path, "timeout=") {
		request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&timeout=1m", "&")
	}
	request.Header, request.Host = c.headers, c.headers.Get("Host")
	return request
}

func (c caller) do(request *http.Request) answer {
	c.t.Helper()
	response, err := c.web.Do(request)
	must(c.t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	must(c.t, err)
	a := answer{t: c.t, route: request.Method + " " + request.URL.Path, status: response.StatusCode, header: response.Header, text: string(text)}
	if response.Header.Get("Content-Type") == "application/json" {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		must(c.t, decoder.Decode(&a.value))
	}
	return a
}

func (c caller) ask(route, format string, args ...any) answer {
	c.t.Helper()
	return c.do(c.request(c.t.Context(), route, strings.NewReader(fmt.Sprintf(format, args...))))
}

// ok is ask for a request that must succeed.
func (c caller) ok(route, format string, args ...any) answer {
	c.t.Helper()
	a := c.ask(route, format, args...)
	if a.status/100 != 2 {
		c.t.Fatalf("%s: %d %.500s", route, a.status, a.text)
	}
	return a
}

type answer struct {
	t           *testing.T
	route, text string
	status      int
	header      http.Header
	value       any
}

// at returns the value at a path such as messages.0.body, where len is the length of a list.
func (a answer) at(path string) string {
	value := a.value
	for step := range strings.SplitSeq(path, ".") {
		index, err := strconv.Atoi(step)
		list, isList := value.([]any)
		switch object, _ := value.(map[string]any); {
		case isList && step == "len":
			value = len(list)
		case err == nil && index < len(list):
			value = list[index]
		default:
			value = object[step]
		}
	}
	return fmt.Sprint(value)
}

// has checks assertions of the form PATH=VALUE.
func (a answer) has(assertions ...string) answer {
	a.t.Helper()
	for _, assertion := range assertions {
		if path, want, _ := strings.Cut(assertion, "="); a.at(path) != want {
			a.t.Errorf("%s: %s is %.200q, want %.200q, in %.500s", a.route, path, a.at(path), want, a.text)
		}
	}
	return a
}

func (a answer) refused(status int, code, words string) answer {
	a.t.Helper()
	if object, _ := a.value.(map[string]any); a.status != status || a.at("code") != code || !strings.Contains(a.at("message"), words) || len(object) != 2 {
		a.t.Errorf("%s: got %d %.500s, want %d %s with %q", a.route, a.status, a.text, status, code, words)
	}
	return a
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
