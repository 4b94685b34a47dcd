// Package console serves the web console: the files of web/, and the few calls of
// the admin API that they make. It has no rights of its own, since each call is
// made as the user who signed in, and it answers no other site's pages. Its
// handlers are safe for concurrent use.
//
//	GET  /                    the page; the view is in the fragment
//	GET  /console/FILE        its scripts and styles
//	POST /console/api/CALL    JSON in and out: Session, SignIn, SignOut, or one of calls
//
// The page and the node are one binary, so that JSON is no promise to anyone else.
package console

import (
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config connects a console to its node.
type Config struct {
	// Admin returns the admin API with a user's rights, which it checks on each call.
	Admin func(key, secret string) apipb.AdminClient
	// Secured demands TLS and a sign-in.
	Secured bool
	// Hosts are the names by which an unsecured console may be opened, besides
	// localhost and any IP address.
	Hosts  []string
	Logger hclog.Logger
	// Now is the node's clock.
	Now func() time.Time
	// Memory counts each reply until it is written.
	Memory *memory.Budget
}

type console struct {
	Config
	sessions sessions
	// calling holds a token for each call under way.
	calling chan struct{}
}

// Mount adds the console's routes to mux.
func Mount(mux *http.ServeMux, config Config) {
	c := &console{Config: config, calling: make(chan struct{}, maxCalls)}
	mux.Handle("GET /{$}", c.guard(serveFile))
	mux.Handle("GET /console/{file...}", c.guard(serveFile))
	mux.Handle("POST /console/api/{call}", c.guard(c.serveAPI))
}
