//go:build linux && helm

package packaging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const (
	chart     = "helm/ferry"
	namespace = "shop"
)

// release is the chart's release "ferry". It keeps what was last rendered, and a fake API server
// gives that to the chart's look-ups.
type release struct {
	t       *testing.T
	objects map[string]yaml.Node
}

func helm(t *testing.T, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	// Helm must find no real cluster.
	cmd.Env, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, &stderr
	printed, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("helm: %w: %s%s", err, printed, &stderr)
	}
	return printed, err
}

// upgrade is `helm upgrade --install`, with a --set for each value.
func (r *release) upgrade(values ...string) error {
	api := httptest.NewServer(r)
	defer api.Close()
	args := []string{"template", "ferry", chart, "--namespace", namespace, "--kube-apiserver", api.URL, "--dry-run=server", "--disable-openapi-validation", "--take-ownership"}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	printed, err := helm(r.t, args...)
	if err != nil {
		return err
	}
	r.objects = map[string]yaml.Node{}
	for documents := yaml.NewDecoder(bytes.NewReader(printed)); ; {
		var document yaml.Node
		var object struct {
			Kind     string
			Metadata struct{ Name string }
		}
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err = errors.Join(err, document.Decode(&object)); err != nil {
			return err
		}
		r.objects[strings.ToLower(object.Kind)+"s/"+object.Metadata.Name] = document
	}
}

func (r *release) mustUpgrade(values ...string) {
	r.t.Helper()
	if err := r.upgrade(values...); err != nil {
		r.t.Fatal(err)
	}
}

// get fills the fields of into, as encoding/json would, from an object such as "secrets/ferry-ca".
func (r *release) get(name string, into any) {
	r.t.Helper()
	encoded, err := r.asJSON(name)
	if err = errors.Join(err, json.Unmarshal(encoded, into)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *release) secret(name string) map[string][]byte {
	r.t.Helper()
	var secret struct{ Data map[string][]byte }
	r.get("secrets/"+name, &secret)
	return secret.Data
}

func (r *release) asJSON(name string) ([]byte, error) {
	var object any
	if document, found := r.objects[name]; !found {
		return nil, fmt.Errorf("the release has no %s", name)
	} else if err := document.Decode(&object); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

var discovery = map[string]string{
	"/version": `{"major": "1", "minor": "34", "gitVersion": "v1.34.0"}`,
	"/api":     `{"versions": ["v1"]}`,
	"/apis": `{"groups": [{"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]},
		{"name": "policy", "versions": [{"groupVersion": "policy/v1", "version": "v1"}]}]}`,
	"/api/v1":         `{"resources": [{"name": "secrets", "kind": "Secret", "namespaced": true}, {"name": "services", "kind": "Service", "namespaced": true}]}`,
	"/apis/apps/v1":   `{"resources": [{"name": "statefulsets", "kind": "StatefulSet", "namespaced": true}]}`,
	"/apis/policy/v1": `{"resources": [{"name": "poddisruptionbudgets", "kind": "PodDisruptionBudget", "namespaced": true}]}`,
}

func (r *release) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	folder, name := path.Split(request.URL.Path)
	if answer, found := discovery[request.URL.Path]; found {
		_, _ = io.WriteString(w, answer)
	} else if object, err := r.asJSON(path.Join(path.Base(folder), name)); err == nil {
		_, _ = w.Write(object)
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
}
