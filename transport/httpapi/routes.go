package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// routes is built on the first request, and shared by the nodes of a process.
var routes = sync.OnceValue(func() *router {
	r := &router{mux: http.NewServeMux()}
	format := huma.Format{Marshal: encode, Unmarshal: decode}
	r.api = humago.New(r.mux, huma.Config{
		OpenAPI: newDocument(), Formats: map[string]huma.Format{jsonType: format, "json": format}, DefaultFormat: jsonType,
		Transformers: []huma.Transformer{rewordValidation},
	})
	for _, subject := range []struct {
		tag string
		add func(*router)
	}{
		{"messages", sendRoutes}, {"messages", lookupRoutes}, {"messages", browseRoutes}, {"timers", timerRoutes}, {"consuming", receiveRoutes},
		{"schedules", scheduleRoutes}, {"dead letters", deadLetterRoutes}, {"topics", topicRoutes}, {"groups", groupRoutes}, {"lite topics", liteRoutes},
		{"clients", clientRoutes}, {"transactions", transactionRoutes}, {"users", userRoutes}, {"cluster", overviewRoutes}, {"cluster", clusterRoutes}, {"shards", shardRoutes},
		{"session", sessionRoutes}, {"session", documentRoute},
	} {
		r.tag = subject.tag
		subject.add(r)
	}
	finishDocument(r.api.OpenAPI())
	return r
})

type router struct {
	api huma.API
	mux *http.ServeMux
	// tag is the subject of the routes that are being added.
	tag string
}

// A route is an operation of the API.
type route struct {
	id, pattern, summary, description string
	// status is that of a success, if not 200.
	status int
	// open routes need no credential.
	open bool
	// traffic marks a change that applications make all day. It is logged only if a page made it.
	traffic bool
	// timeout is the default of the timeout parameter, if not defaultTimeout.
	timeout time.Duration
	// rawBody is the schema of a large body that the handler parses itself, from call.body.
	rawBody *huma.Schema
	// content replaces the description of the reply.
	content map[string]*huma.MediaType
}

// add registers a handler. The fields of In are its parameters and its Body, as huma reads them.
func add[In, Out any](r *router, def route, handle func(*call, *In) (Out, error)) {
	type reply struct{ Body Out }
	_, decodes := reflect.TypeFor[In]().FieldByName("Body")
	op := r.operation(def)
	op.Middlewares = huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
		request, w := humago.Unwrap(ctx)
		request.Context().Value(serverKey{}).(*server).run(w, request, &def, ctx.Operation(), decodes, next)
	}}
	huma.Register(r.api, op, func(ctx context.Context, in *In) (*reply, error) {
		c := ctx.Value(callKey{}).(*call)
		out, err := handle(c, in)
		if err != nil {
			return nil, c.failure(err)
		}
		c.logChange()
		return &reply{out}, nil
	})
	r.document(def)
}

func (r *router) operation(def route) huma.Operation {
	method, path, _ := strings.Cut(def.pattern, " ")
	return huma.Operation{
		OperationID: def.id, Method: method, Path: path, Summary: def.summary, Description: def.description, Tags: []string{r.tag},
		DefaultStatus: def.status,
		// call.go has read the body within its limits, and decode checks it. Validating it here would
		// first build a tree many times its size.
		SkipValidateBody: true, MaxBodyBytes: -1, BodyReadTimeout: -1,
	}
}

// serve gives a request that has no route an error of the usual shape.
func (r *router) serve(w http.ResponseWriter, request *http.Request) {
	// ServeMux would redirect a path with an empty segment, as from an unset variable, to another route.
	exact := request.URL.EscapedPath() == path.Clean(request.URL.EscapedPath())
	has := func(method string) bool {
		probe := *request
		probe.Method = method
		_, pattern := r.mux.Handler(&probe)
		return exact && pattern != ""
	}
	if has(request.Method) {
		r.mux.ServeHTTP(w, request)
		return
	}
	allowed := slices.DeleteFunc([]string{http.MethodGet, http.MethodPost, http.MethodPatch, http.MethodDelete}, func(method string) bool { return !has(method) })
	if len(allowed) == 0 {
		refuse(w, request, fault.New(apipb.Code_NOT_FOUND, "there is no route %s; see /v1/openapi.json", fault.Quote(request.URL.Path)))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	refuse(w, request, &Error{apipb.Code_UNSUPPORTED.String(), fmt.Sprintf("the route %s takes %s, and not %s",
		fault.Quote(request.URL.Path), strings.Join(allowed, " or "), fault.Quote(request.Method)), http.StatusMethodNotAllowed})
}
