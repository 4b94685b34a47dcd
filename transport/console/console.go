// Package console serves the files of the web console. The page gets all that it shows from the
// public HTTP API, so this package has no state and no rights.
//
//	GET /                the page; the view is in the fragment
//	GET /console/FILE    its scripts and styles
package console

import (
	"cmp"
	"embed"
	"net/http"
	"path"
)

//go:embed web/*.html web/*.css web/*.svg web/*.js web/views/*.js
var files embed.FS

// contentTypes is fixed because package mime reads system files, which may map .js to text/plain.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// With no trusted types, the browser refuses to parse any string as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Mount adds the console's routes to mux, behind a guard that keeps other sites away.
func Mount(mux *http.ServeMux, guard func(http.Handler) http.Handler) {
	guarded := guard(http.HandlerFunc(serveFile))
	mux.Handle("GET /{$}", guarded)
	mux.Handle("GET /console/{file...}", guarded)
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := files.ReadFile("web/" + name)
	// The page's links are relative, so it works at the root alone.
	if err != nil || name == "index.html" && r.URL.Path != "/" {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // The browser has gone.
}
