package httpapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

const introduction = `Any node serves any call. A body is read as JSON whatever its Content-Type, and an unknown field or query
parameter is an error. Durations are strings such as "30s" or "7d", and times are RFC 3339. Write a % in a name as %25 in a path.
A list continues while its next_page is not empty. A secured cluster takes an access key and its secret by HTTP Basic, over TLS.`

func newDocument() *huma.OpenAPI {
	return &huma.OpenAPI{
		Info: &huma.Info{Title: "Ferry", Version: "1", Description: introduction},
		Components: &huma.Components{SecuritySchemes: map[string]*huma.SecurityScheme{
			"key":     {Type: "http", Scheme: "basic", Description: "An access key and its secret."},
			"session": {Type: "http", Scheme: "bearer", Description: "A token from POST /v1/session, for the node that gave it."},
		}},
		// The empty one is for a cluster that is not secured.
		Security: []map[string][]string{{"key": {}}, {"session": {}}, {}},
	}
}

func (r *router) schemaOf(value any) *huma.Schema {
	return r.api.OpenAPI().Components.Schemas.Schema(reflect.TypeOf(value), true, "")
}

// oneOrList is the schema of a value, or of a list of them.
func (r *router) oneOrList(value any) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{r.schemaOf(value), {Type: huma.TypeArray, Items: r.schemaOf(value)}}}
}

func asJSON(schema *huma.Schema) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{jsonType: {Schema: schema}}
}

// document adds to an operation what call.go does for it.
func (r *router) document(def route) {
	method, path, _ := strings.Cut(def.pattern, " ")
	item, schemas := r.api.OpenAPI().Paths[path], r.api.OpenAPI().Components.Schemas
	op := map[string]*huma.Operation{http.MethodGet: item.Get, http.MethodPost: item.Post, http.MethodPatch: item.Patch, http.MethodDelete: item.Delete}[method]
	op.Parameters = append(op.Parameters, &huma.Param{
		Name: "timeout", In: "query", Schema: r.schemaOf(positiveDuration{}),
		Description: "How long to wait for the cluster. The default is " + units.FormatDuration(cmp.Or(def.timeout, defaultTimeout)) + ".",
	})
	op.Responses["default"] = &huma.Response{Description: "A refusal", Content: asJSON(r.schemaOf(Error{}))}
	if def.content != nil {
		op.Responses["200"].Content = def.content
	}
	if def.open {
		op.Security = []map[string][]string{{}}
	}
	if def.rawBody != nil {
		op.RequestBody = &huma.RequestBody{Required: true, Content: asJSON(def.rawBody)}
	} else if body := op.RequestBody; body != nil {
		schema := schemas.SchemaFromRef(body.Content[jsonType].Schema.Ref)
		body.Required = schema == nil || len(schema.Required) > 0
	}
}

// finishDocument undoes the defaults that huma keeps in globals.
func finishDocument(document *huma.OpenAPI) {
	schemas := document.Components.Schemas.Map()
	delete(schemas, "ErrorModel")
	delete(schemas, "ErrorDetail")
	for _, schema := range schemas {
		for _, property := range schema.Properties {
			if property.Type == huma.TypeArray {
				property.Nullable = false
			}
		}
		// Only a request is closed, so that a generated client outlives a new field in a reply.
		if schema.AdditionalProperties == false {
			schema.AdditionalProperties = nil
		}
	}
	for _, item := range document.Paths {
		for _, op := range []*huma.Operation{item.Post, item.Patch} {
			if op == nil || op.RequestBody == nil {
				continue
			}
			body := op.RequestBody.Content[jsonType].Schema
			for _, choice := range append([]*huma.Schema{body}, body.OneOf...) {
				if schema := document.Components.Schemas.SchemaFromRef(choice.Ref); schema != nil {
					schema.AdditionalProperties = false
				}
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(apipb.Code_name))[1:] {
		code := schemas["Error"].Properties["code"]
		code.Examples = append(code.Examples, apipb.Code_name[number])
	}
}

func documentRoute(r *router) {
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(r.api.OpenAPI()) })
	add(r, route{id: "get-openapi", pattern: "GET /v1/openapi.json", summary: "Get this document", open: true, content: asJSON(&huma.Schema{Type: huma.TypeObject})},
		func(c *call, _ *struct{}) ([]byte, error) {
			c.reply.Header().Set("Content-Type", jsonType)
			return document()
		})
}
