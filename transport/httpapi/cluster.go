package httpapi

import (
	"maps"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/settings"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/internal/views"
)

// verifyTimeout allows for hashing, which takes longer the more is stored.
const verifyTimeout = 10 * time.Minute

type nodePath struct {
	Node string `path:"node" example:"n2"`
}

type transferRequest struct {
	Body struct {
		To narrowing `json:"to,omitzero" doc:"A node's name. The default is any other node."`
	}
}

type leader struct {
	Leader string `json:"leader"`
}

type removed struct {
	Name    string `json:"name"`
	Removed bool   `json:"removed"`
}

func clusterRoutes(r *router) {
	add(r, route{id: "get-cluster", pattern: "GET /v1/cluster", summary: "Show the cluster as this node sees it. This works with no leader"},
		func(c *call, _ *struct{}) (views.Cluster, error) {
			status, err := c.admin.ClusterStatus(c, &apipb.Empty{})
			if err != nil {
				return views.Cluster{}, err
			}
			return views.NewCluster(status, c.server.ClientsUseTLS), nil
		})
	add(r, route{id: "verify-cluster", pattern: "POST /v1/cluster/verify", summary: "Check that the replicas hold the same state", timeout: verifyTimeout},
		func(c *call, _ *struct{}) (views.Verification, error) {
			return viewed(views.NewVerification)(c.admin.VerifyCluster(c, &apipb.Empty{}))
		})
	add(r, route{id: "transfer-leader", pattern: "POST /v1/cluster/transfer", summary: "Hand leadership to another node"},
		func(c *call, in *transferRequest) (leader, error) {
			reply, err := c.admin.TransferLeader(c, &apipb.Name{Name: in.Body.To.or("")})
			return leader{reply.GetName()}, err
		})
	add(r, route{id: "can-stop-node", pattern: "GET /v1/cluster/nodes/{node}/can-stop", summary: "Check that the cluster would go on without a node"},
		func(c *call, in *nodePath) (stopcheck.Verdict, error) {
			status, err := c.admin.ClusterStatus(c, &apipb.Empty{})
			if err != nil {
				return stopcheck.Verdict{}, err
			}
			return stopcheck.Named(status, in.Node)
		})
	add(r, route{id: "remove-node", pattern: "DELETE /v1/cluster/nodes/{node}", summary: "Take a node out of the cluster, whether it is up or down"},
		func(c *call, in *nodePath) (removed, error) {
			_, err := c.admin.RemoveNode(c, &apipb.Name{Name: in.Node})
			return removed{in.Node, true}, err
		})
	add(r, route{id: "get-settings", pattern: "GET /v1/settings", summary: "Show the replicated settings"},
		func(c *call, _ *struct{}) (settingValues, error) {
			return viewed(newSettingValues)(c.admin.GetSettings(c, &apipb.Empty{}))
		})
	add(r, route{id: "update-settings", pattern: "PATCH /v1/settings", summary: "Change the given settings, all or none"}, updateSettings)
	add(r, route{
		id: "backup", pattern: "POST /v1/backup", summary: "Stream an archive of all that the cluster has acknowledged", timeout: backupTimeout,
		description: "It is what `ferry backup` writes. If it fails part of the way, the connection is broken off. The timeout ends when the first byte is sent.",
		content:     map[string]*huma.MediaType{archiveType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}},
	}, backup)
}

type (
	settingValues  map[string]any
	settingChanges map[string]jsontext.Value
)

func newSettingValues(current *apipb.Settings) settingValues {
	return settings.Values(settings.Shown(current))
}

// Schema implements huma.SchemaProvider.
func (settingValues) Schema(huma.Registry) *huma.Schema {
	schema := &huma.Schema{Type: huma.TypeObject, Properties: map[string]*huma.Schema{}}
	for _, setting := range settings.Of(&apipb.Settings{}) {
		property := &huma.Schema{Type: huma.TypeString, Description: setting.Meaning}
		if setting.Set("true") == nil {
			property.Type = huma.TypeBoolean
		}
		schema.Properties[setting.Name] = property
	}
	return schema
}

// Schema implements huma.SchemaProvider.
func (settingChanges) Schema(registry huma.Registry) *huma.Schema {
	schema := settingValues{}.Schema(registry)
	schema.AdditionalProperties = false
	return schema
}

func updateSettings(c *call, in *struct{ Body settingChanges }) (settingValues, error) {
	changes := &apipb.Settings{}
	for _, name := range slices.Sorted(maps.Keys(in.Body)) {
		setting, err := settings.Find(changes, name)
		if err != nil {
			return nil, badRequest("%v", err)
		}
		if setting.Get() != nil {
			return nil, badRequest("%s is there twice; keep one", setting.Name)
		}
		if err := setting.Set(scalarText(in.Body[name])); err != nil {
			return nil, badRequest("%s: %v", setting.Name, err)
		}
	}
	return viewed(newSettingValues)(c.admin.SetSettings(c, changes))
}
