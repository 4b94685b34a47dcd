package httpapi

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/units"
)

type sessionState struct {
	Secured bool   `json:"secured" doc:"Whether this node asks for credentials."`
	User    string `json:"user" doc:"The user whose token came with the request, or empty."`
}

type sessionToken struct {
	Token string `json:"token" doc:"Send it as a Bearer token, to the same node."`
}

func sessionRoutes(r *router) {
	add(r, route{id: "get-session", pattern: "GET /v1/session", summary: "Find out whether to sign in", open: true},
		func(c *call, _ *struct{}) (sessionState, error) {
			token, _ := bearerToken(c.request)
			user, _ := c.server.sessions.find(token, c.server.Now())
			return sessionState{c.server.Secured, user.Key}, nil
		})
	add(r, route{
		id: "sign-in", pattern: "POST /v1/session", summary: "Trade a secret for a token", open: true,
		description: "This is for the console, so that a browser need not keep the secret. A token lasts " + units.FormatDuration(sessionTTL) + ".",
	}, func(c *call, in *struct{ Body credential }) (sessionToken, error) {
		if !c.server.Secured {
			return sessionToken{}, fault.New(apipb.Code_FAILED_PRECONDITION, "this node is not secured, so nobody signs in; call it with no credential, or reload the page")
		}
		if err := c.server.Admit(c, in.Body.Key, in.Body.Secret, access.AnyUser); err != nil {
			return sessionToken{}, err
		}
		token, err := c.server.sessions.begin(in.Body, c.server.Now())
		return sessionToken{token}, err
	})
	add(r, route{id: "sign-out", pattern: "DELETE /v1/session", summary: "End the session of the request's token", open: true},
		func(c *call, _ *struct{}) (sessionState, error) {
			token, _ := bearerToken(c.request)
			c.server.sessions.end(token)
			return sessionState{Secured: c.server.Secured}, nil
		})
}
