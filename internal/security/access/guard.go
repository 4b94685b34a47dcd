// Package access authenticates and authorizes callers. A caller is either a user,
// authenticated by RocketMQ's signature over TLS or by a password, or the holder of a
// cluster certificate, who may do everything. Errors and log lines never contain a secret
// or an unknown access key, which may be a secret in the wrong field.
//
// Everything here is safe for concurrent use.
package access

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// logEvery keeps a client that retries from filling the log.
const logEvery = 10 * time.Second

// monitorLevel is the feature level that brought the monitor right.
const monitorLevel = 3

// Reasons lists every value that is passed to Config.Refused.
var Reasons = []string{plaintext, missing, wrong, forbidden}

const (
	plaintext = "plaintext"
	missing   = "missing"
	wrong     = "wrong"
	forbidden = "forbidden"
)

// Directory is a node's copy of the users.
type Directory interface {
	// User returns nil for an unknown name.
	User(name string) *statepb.User
	// AwaitUsers returns nil once the copy has every change that has been
	// acknowledged. Unless awaitLeader is set, it does not wait for an election. The request,
	// which may be nil, counts against the node's bound on waiting calls.
	AwaitUsers(ctx context.Context, awaitLeader bool, request Request) error
}

// Request is a call's message.
type Request interface{ SizeVT() int }

// Config is what NewGuard needs.
type Config struct {
	Directory Directory
	// Now is the cluster's time, in Unix milliseconds.
	Now func() int64
	// Level is the cluster's feature level.
	Level   func() uint32
	Refused func(reason string)
	Logger  hclog.Logger
}

// Guard admits calls. A nil Guard admits them all.
type Guard struct {
	config     Config
	refusalLog rate.Sometimes
}

// NewGuard returns a Guard for a secured node.
func NewGuard(config Config) *Guard {
	return &Guard{config: config, refusalLog: rate.Sometimes{Interval: logEvery}}
}

// Caller identifies who made a call. The zero Caller may do everything.
type Caller struct{ user *statepb.User }

// Name returns the user's name, or "".
func (c Caller) Name() string { return c.user.GetName() }

// MayMonitor reports whether a caller may read every metric. Below monitorLevel, users
// with no grants may; the upgrade then gives them the monitor right.
func (g *Guard) MayMonitor(caller Caller) bool {
	if caller.May(Monitor) {
		return true
	}
	if len(caller.user.Grants) > 0 {
		return false
	}
	// The level may have risen since the caller was admitted.
	return g.config.Level() < monitorLevel || slices.ContainsFunc(g.config.Directory.User(caller.Name()).GetGrants(), Monitor.metBy)
}

// May reports whether the caller meets a need.
func (c Caller) May(need Need) bool {
	return c.user == nil || need == AnyUser || !need.certificate && slices.ContainsFunc(c.user.Grants, need.metBy)
}

// Require is May, with the refusal for the first need that is not met.
func (c Caller) Require(needs ...Need) error {
	for _, need := range needs {
		if !c.May(need) {
			return need.refusal(c.Name())
		}
	}
	return nil
}

// AsUser returns the Caller of a user that another node has authenticated.
func AsUser(user *statepb.User) Caller { return Caller{user} }

// Admit returns the caller in ctx, if it meets every need. It checks against the leader's
// current users, and waits for a leader if there is none.
func (g *Guard) Admit(ctx context.Context, request Request, needs ...Need) (Caller, error) {
	return g.admit(ctx, request, true, needs)
}

// AdmitLocal is Admit for a call that needs no leader. If the leader cannot confirm this
// node's copy of the users, the copy is trusted.
func (g *Guard) AdmitLocal(ctx context.Context, request Request, needs ...Need) (Caller, error) {
	return g.admit(ctx, request, false, needs)
}

// Current reports whether StillMay now reflects every change to the users.
func (g *Guard) Current(ctx context.Context) bool {
	return g == nil || g.config.Directory.AwaitUsers(ctx, false, nil) == nil
}

// KeyOf returns the access key that a call claims, without authenticating it.
func (g *Guard) KeyOf(ctx context.Context) string {
	if g == nil {
		return ""
	}
	return credentialOf(ctx).key
}

// CallerOf returns the caller by this node's copy of the users. An
// unauthenticated caller has no grant.
func (g *Guard) CallerOf(ctx context.Context) Caller {
	if g == nil {
		return Caller{}
	}
	caller, _, _ := g.authorize(credentialOf(ctx), nil)
	return caller
}

// StillMay reports whether the caller meets a need, by this node's copy of
// the users. It does not wait.
func (g *Guard) StillMay(ctx context.Context, need Need) bool {
	if g == nil {
		return true
	}
	_, _, err := g.authorize(credentialOf(ctx), []Need{need})
	return err == nil
}

func (g *Guard) admit(ctx context.Context, request Request, needsLeader bool, needs []Need) (Caller, error) {
	if g == nil {
		return Caller{}, nil
	}
	shown := credentialOf(ctx)
	var stale error
	if shown.key != "" && !shown.unencrypted && !shown.certificate {
		stale = g.config.Directory.AwaitUsers(ctx, false, request)
	}
	caller, reason, err := g.authorize(shown, needs)
	// Do not wait for a leader on a wrong credential: the waiting call would hold memory.
	if stale != nil && needsLeader && reason != wrong {
		if err := g.config.Directory.AwaitUsers(ctx, true, request); err != nil {
			return nobody, err
		}
		stale = nil
		caller, reason, err = g.authorize(shown, needs)
	}
	if err == nil {
		return caller, nil
	}
	g.noteRefusal(ctx, reason, g.config.Directory.User(shown.key).GetName())
	if stale != nil { // A node that has just started may not have replayed that user yet.
		err = fault.New(apipb.Code_UNAVAILABLE, "this node cannot confirm with a leader that its users are current, and by its own copy %v", err)
	}
	return nobody, err
}

// nobody is the Caller returned with an error. It has no grants.
var nobody = Caller{user: &statepb.User{}}

func (g *Guard) authorize(shown credential, needs []Need) (_ Caller, reason string, _ error) {
	switch {
	case shown.unencrypted:
		return nobody, plaintext, fault.New(apipb.Code_UNAUTHENTICATED,
			"this node is secured, and takes calls only over TLS; turn TLS on in the client, or give the ferry command --ca")
	case shown.certificate:
		return Caller{}, "", nil
	case shown.key == "":
		return nobody, missing, fault.New(apipb.Code_UNAUTHENTICATED,
			"this node is secured, and the call has no credential; give the client an access key and its secret, or the ferry command --access-key and --secret-file")
	}
	user := g.config.Directory.User(shown.key)
	// An unknown key takes the same time and gets the same error as a wrong secret.
	proven := shown.proves(user.GetSecret()) && user != nil
	if !proven && user.GetPreviousSecret() != "" {
		proven = shown.proves(user.PreviousSecret) && g.config.Now() < user.GraceUntilMs
	}
	if !proven {
		return nobody, wrong, fault.New(apipb.Code_UNAUTHENTICATED,
			"the access key is unknown, or its secret is wrong; an administrator can make a new secret with `ferry user rotate`")
	}
	caller := Caller{user}
	if err := caller.Require(needs...); err != nil {
		return nobody, forbidden, err
	}
	return caller, "", nil
}

func (g *Guard) noteRefusal(ctx context.Context, reason, user string) {
	g.config.Refused(reason)
	g.refusalLog.Do(func() {
		from := "HTTP"
		if connection, ok := peer.FromContext(ctx); ok {
			from = connection.Addr.String()
		} else if address := credentialOf(ctx).from; address != nil {
			from = address.String()
		}
		g.config.Logger.Warn("refused a caller; ferry_auth_refusals_total counts them all", "reason", reason, "user", user, "from", from)
	})
}
