package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/transport/httpapi"
)

const (
	loopback  = "http://127.0.0.1:8083"
	encrypted = "https://ferry.example:8083"
)

// get asks for a URL with headers, given as names and values.
func get(site httpapi.Site, url string, headers ...string) *httptest.ResponseRecorder {
	var mux http.ServeMux
	Mount(&mux, site.Page)
	request, response := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	mux.ServeHTTP(response, request)
	return response
}

func allPaths(t *testing.T) []string {
	paths := []string{"/"}
	err := fs.WalkDir(files, "web", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != "web/index.html" {
			paths = append(paths, "/console"+strings.TrimPrefix(name, "web"))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func TestAnotherSiteMayLinkToThePageAndLoadNothing(t *testing.T) {
	for origin, site := range map[string]httpapi.Site{loopback: {}, encrypted: {Secured: true}} {
		for _, path := range allPaths(t) {
			own := get(site, origin+path, "Sec-Fetch-Site", "same-origin")
			if policy := own.Header().Get("Content-Security-Policy"); own.Code != http.StatusOK || policy != contentSecurityPolicy || own.Header().Get("Content-Type") == "" {
				t.Errorf("%s%s: status %d, headers %v", origin, path, own.Code, own.Header())
			}
			for _, from := range []string{"cross-site", "same-site"} {
				for _, use := range []string{"script", "iframe", "document"} {
					response := get(site, origin+path, "Sec-Fetch-Site", from, "Sec-Fetch-Dest", use)
					if served := response.Code == http.StatusOK; served != (path == "/" && use == "document") {
						t.Errorf("%s%s as a %s %s: status %d", origin, path, from, use, response.Code)
					}
				}
			}
		}
	}
}

func TestASecuredConsoleServesNothingInPlaintext(t *testing.T) {
	for _, path := range allPaths(t) {
		if to := get(httpapi.Site{Secured: true}, "http://ferry.example:8083"+path).Header().Get("Location"); to != encrypted+path {
			t.Errorf("%s leads to %q", path, to)
		}
	}
}

func TestOnlyThePagesFilesAreServed(t *testing.T) {
	for _, path := range []string{"/console/replies.d.ts", "/console/%2e%2e/console.go", "/console/views", "/console/", "/console/index.html"} {
		if status := get(httpapi.Site{}, loopback+path).Code; status != http.StatusNotFound {
			t.Errorf("%s: status %d", path, status)
		}
	}
}
