package console

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	requestBytes = 64 << 10
	// maxCalls bounds the memory of replies, each of which may hold megabytes.
	maxCalls = 32
)

type object = map[string]any

var errSignedOut = fault.New(apipb.Code_UNAUTHENTICATED, "you are not signed in to this node, or the session has ended; sign in")

func (c *console) serveAPI(w http.ResponseWriter, r *http.Request) {
	request, err := io.ReadAll(http.MaxBytesReader(w, r.Body, requestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		c.reply(w, nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "the request has more than %d bytes, which is the console's limit; send less", requestBytes))
		return
	} else if err != nil {
		c.reply(w, nil, fault.New(apipb.Code_BAD_REQUEST, "the request was cut short: %v", err))
		return
	}
	name, token := r.PathValue("call"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	user, signedIn := c.sessions.find(token, c.Now())
	switch {
	case name == "Session":
		c.reply(w, object{"secured": c.Secured, "user": user.Key}, nil)
	case name == "SignIn":
		answer, err := c.signIn(r, request)
		c.reply(w, answer, err)
	case name == "SignOut":
		c.sessions.end(token)
		c.reply(w, object{}, nil)
	case c.Secured && !signedIn:
		c.reply(w, nil, errSignedOut)
	default:
		if err := c.serveCall(w, r, user, request); err != nil {
			if fault.CodeOf(err) == apipb.Code_UNAUTHENTICATED {
				c.sessions.end(token) // The secret was rotated, or the user removed.
			}
			c.reply(w, nil, err)
		}
	}
}

// serveCall writes nothing to w if it returns an error.
func (c *console) serveCall(w http.ResponseWriter, r *http.Request, user credential, request []byte) error {
	name := r.PathValue("call")
	call, allowed := calls[name]
	if !allowed {
		return fault.New(apipb.Code_UNSUPPORTED, "the console has no call %s; use the ferry command", fault.Quote(name))
	}
	select {
	case c.calling <- struct{}{}:
		defer func() { <-c.calling }()
	default:
		return fault.New(apipb.Code_OVERLOADED, "the console has %d calls under way, which is its limit; try again shortly", maxCalls)
	}
	room, err := c.Memory.Begin(r.Context(), nil, len(request))
	defer room.End()
	if err != nil {
		return err
	}
	response, err := call.run(room, c.Admin(user.Key, user.Secret), request)
	if err != nil {
		return err
	}
	// A browser that has stopped reading must not hold a call slot and its memory.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(longTimeout)) // Every server's writer can.
	if call.changes {
		c.Logger.Info("carried out an action", "call", name, "user", user.Key, "from", r.RemoteAddr)
	}
	c.reply(w, encoder{wholeBodies: r.URL.Query().Get("bodies") == "whole"}.message(response.ProtoReflect()), nil)
	return nil
}

func (c *console) signIn(r *http.Request, request []byte) (object, error) {
	var user credential
	switch {
	case !c.Secured:
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "this node is not secured, so nobody signs in; reload the page")
	case json.Unmarshal(request, &user) != nil: // Its error could quote the secret.
		return nil, fault.New(apipb.Code_BAD_REQUEST, "a sign-in is a JSON object with a key and a secret")
	}
	// Check the credential with ClusterStatus, which any user may call and which needs no leader.
	if _, err := calls["ClusterStatus"].run(r.Context(), c.Admin(user.Key, user.Secret), []byte("{}")); err != nil {
		return nil, err
	}
	token, err := c.sessions.begin(user, c.Now())
	return object{"token": token}, err
}

func (c *console) reply(w http.ResponseWriter, answer object, err error) {
	w.Header().Set("Content-Type", "application/json")
	// The page uses this time, since the browser's clock may be wrong.
	w.Header().Set("Ferry-Time", strconv.FormatInt(c.Now().UnixMilli(), 10))
	if err != nil {
		answer = object{"code": fault.CodeOf(err).String(), "message": err.Error()}
		w.WriteHeader(statusOf(fault.CodeOf(err)))
	}
	_ = json.NewEncoder(w).Encode(answer) // The browser has gone.
}

// statusOf returns an HTTP status for proxies and logs. The page itself reads the fault code.
func statusOf(code apipb.Code) int {
	switch code {
	case apipb.Code_UNAUTHENTICATED:
		return http.StatusUnauthorized
	case apipb.Code_FORBIDDEN:
		return http.StatusForbidden
	case apipb.Code_UNSUPPORTED, apipb.Code_NOT_FOUND, apipb.Code_TOPIC_NOT_FOUND, apipb.Code_GROUP_NOT_FOUND:
		return http.StatusNotFound
	case apipb.Code_REQUEST_TOO_LARGE:
		return http.StatusRequestEntityTooLarge
	case apipb.Code_NOT_LEADER, apipb.Code_OUTCOME_UNKNOWN, apipb.Code_UNAVAILABLE, apipb.Code_OVERLOADED:
		return http.StatusServiceUnavailable
	case apipb.Code_INTERNAL, apipb.Code_DAMAGED:
		return http.StatusInternalServerError
	default:
		return http.StatusBadRequest
	}
}
