package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	// defaultTimeout outlasts an election.
	defaultTimeout = 10 * time.Second
	// scanTimeout is for a search of the log.
	scanTimeout    = 30 * time.Second
	longestTimeout = time.Hour
)

// A call is one request on its way through a handler. It is also the context of its admin calls.
type call struct {
	context.Context
	server  *server
	route   *route
	request *http.Request
	reply   *replyWriter
	room    *memory.Call
	user    credential
	admin   apipb.AdminClient
	// body is valid JSON.
	body    []byte
	timeout time.Duration
	// held is the size of the admin API's answers that the call has kept.
	held int
	// refusal is the code of the reply, unless that is a success.
	refusal string
	// undelivered, if set, runs when a reply did not reach the client.
	undelivered func()
}

type callKey struct{}

// Value implements context.Context.
func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// run takes a request to its handler. No body is read before its sender is known.
func (s *server) run(w http.ResponseWriter, r *http.Request, def *route, op *huma.Operation, decodes bool, next func(huma.Context)) {
	room, err := s.Memory.Begin(r.Context(), connectionOf(r), headerBytes(r))
	defer room.End()
	c := &call{Context: room, server: s, route: def, request: r, room: room, reply: &replyWriter{ResponseWriter: w, room: room}}
	defer func(began time.Time) { s.Metrics.CountCall("HTTP", def.id, time.Since(began), c.refusal) }(time.Now())
	if err == nil {
		err = c.prepare(op, decodes)
	}
	if err != nil {
		refuse(w, r, c.failure(err))
		return
	}
	defer c.allow(c.timeout)()

	inner := r.WithContext(c)
	inner.Body, inner.Header = io.NopCloser(bytes.NewReader(c.body)), r.Header.Clone()
	// Both ways are JSON, whatever the client says: `curl -d` calls its body a form.
	inner.Header.Set("Content-Type", jsonType)
	inner.Header.Del("Accept")
	defer c.reply.end()
	next(humago.NewContext(op, inner, c.reply))
	// A hang-up by now proves nothing: a client may close as soon as it has read the whole value.
	if c.undelivered != nil && !c.reply.delivered() {
		c.undelivered()
	}
}

// allow gives the call's admin calls this long from now, in place of any earlier deadline.
func (c *call) allow(timeout time.Duration) (cancel context.CancelFunc) {
	from := clienttable.HTTPCaller{Address: c.request.RemoteAddr, UserAgent: c.request.UserAgent()}
	c.Context, cancel = context.WithTimeout(clienttable.WithHTTPCaller(c.room, from), timeout)
	return cancel
}

func (c *call) prepare(op *huma.Operation, decodes bool) (err error) {
	if !c.route.open {
		if c.user, err = c.authenticate(); err != nil {
			return err
		}
	}
	c.admin = c.server.Admin(c.user.Key, c.user.Secret)
	if c.timeout, err = checkParameters(c.request, op, cmp.Or(c.route.timeout, defaultTimeout)); err != nil {
		return err
	}
	if c.body, err = c.readBody(); err == nil && !decodes && c.route.rawBody == nil {
		err = decode(c.body, &struct{}{})
	}
	return err
}

var (
	errNoCredential = fault.New(apipb.Code_UNAUTHENTICATED,
		"this node is secured, and the request has no credential; give an access key and its secret by HTTP Basic, as in curl -u KEY:SECRET")
	errSignedOut = fault.New(apipb.Code_UNAUTHENTICATED, "you are not signed in to this node, or the session has ended; sign in")
)

func (c *call) authenticate() (user credential, _ error) {
	if !c.server.Secured {
		return user, nil
	}
	token, bearer := bearerToken(c.request)
	if bearer {
		user, _ = c.server.sessions.find(token, c.server.Now())
	} else {
		user.Key, user.Secret, _ = c.request.BasicAuth()
	}
	switch err := c.server.Admit(c, user.Key, user.Secret, access.AnyUser); {
	case fault.CodeOf(err) != apipb.Code_UNAUTHENTICATED:
		return user, err
	case bearer: // The secret may have been rotated, or the user removed.
		c.server.sessions.end(token)
		return user, errSignedOut
	case user.Key == "":
		return user, errNoCredential
	default:
		return user, err
	}
}

func bearerToken(r *http.Request) (token string, given bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return token, strings.EqualFold(scheme, "Bearer")
}

// fromPage reports whether a browser's script made the request.
func fromPage(r *http.Request) bool {
	return r.Header.Get("Origin") != "" || r.Header.Get("Sec-Fetch-Dest") == "empty"
}

func (c *call) logChange() {
	if r := c.request; r.Method != http.MethodGet && r.Method != http.MethodHead && !c.route.open && (!c.route.traffic || fromPage(r)) {
		c.server.Logger.Info("carried out an action", "call", c.route.id, "path", r.URL.EscapedPath(), "user", c.user.Key, "from", r.RemoteAddr)
	}
}

// hold counts an answer that the call keeps, since its next admin call takes over the reservation.
func (c *call) hold(answer proto.Message) {
	c.held += proto.Size(answer)
	c.room.Holding(c.held)
}

func (c *call) remoteHost() string {
	host, _, _ := net.SplitHostPort(c.request.RemoteAddr)
	return host
}
