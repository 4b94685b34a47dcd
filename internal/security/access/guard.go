// Package access decides who may do what. A caller is a user, proven by RocketMQ's
// signature over TLS or by a password, or the holder of a cluster certificate, who
// may do everything. No error or log line of this package holds a secret, or an
// access key that is not a user's: that may be a secret in the wrong place.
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

// Reasons are all that Config.Refused is given.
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

// Caller is who made a call. The zero Caller may do everything.
type Caller struct{ user *statepb.User }

// Name is the user's, or empty.
func (c Caller) Name() string { return c.user.GetName() }

// MayMonitor reports whether a caller may read every metric. Until the upgrade has
// given them the right, the users with no grant have it.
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

// Admit returns the caller in ctx, if it meets every need. It uses the
// leader's users, and waits for a leader as the call itself would have to.
func (g *Guard) Admit(ctx context.Context, request Request, needs ...Need) (Caller, error) {
	return g.admit(ctx, request, true, needs)
}

// AdmitLocal is Admit for a call that this node answers by itself. If the node's
// copy of the users cannot be confirmed, it trusts that copy.
func (g *Guard) AdmitLocal(ctx context.Context, request Request, needs ...Need) (Caller, error) {
	return g.admit(ctx, request, false, needs)
}

// Current reports whether StillMay now reflects every change to the users.
func (g *Guard) Current(ctx context.Context) bool {
	return g == nil || g.config.Directory.AwaitUsers(ctx, false, nil) == nil
}

// KeyOf returns the access key that a call names, whether or not it proves it.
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
	// A caller with a wrong credential is not kept waiting, since that would hold memory.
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

// nobody comes with an error, and has no grant.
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
	// An unknown key costs the same work, and gets the same error.
	proven := shown.proves(user.GetSecret()) && user != nil
	if !proven && user.GetPreviousSecret() != "" {
		proven = shown.proves(user.PreviousSecret) && g.config.Now() < user.GraceUntilMs
	}
	if !proven {
		return nobody, wrong, fault.New(apipb.Code_UNAUTHENTICATED,
			"the access key is unknown, or its secret is wrong; an administrator can make a new secret with `ferry user rotate`")
	}
	caller := Caller{user}
	for _, need := range needs {
		if !caller.May(need) {
			return nobody, forbidden, need.refusal(user.Name)
		}
	}
	return caller, "", nil
}

func (g *Guard) noteRefusal(ctx context.Context, reason, user string) {
	g.config.Refused(reason)
	g.refusalLog.Do(func() {
		from := "HTTP"
		if connection, ok := peer.FromContext(ctx); ok {
			from = connection.Addr.String()
		}
		g.config.Logger.Warn("refused a caller; ferry_auth_refusals_total counts them all", "reason", reason, "user", user, "from", from)
	})
}
