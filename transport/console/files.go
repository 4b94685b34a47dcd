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

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := files.ReadFile("web/" + name)
	// The page's links are relative, so it works at the root alone.
	if err != nil || name == "index.html" && r.URL.Path != "/" {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // The browser has gone.
}
