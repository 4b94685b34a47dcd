package httpapi

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Site keeps other sites' pages away from a node's API and console.
type Site struct {
	// Secured demands TLS and a credential.
	Secured bool
	// Hosts are the names by which an unsecured node may be called, besides localhost and any
	// IP address.
	Hosts []string
}

var (
	errPlaintext = fault.New(apipb.Code_FORBIDDEN, "this node is secured, and takes calls only over TLS; use https")
	errCrossSite = fault.New(apipb.Code_FORBIDDEN, "a page of another site made this request, and a node answers only its own console; call the API from a server")

	// origins compares Origin with Host, for a browser that sends no Sec-Fetch-Site.
	origins http.CrossOriginProtection
)

// Page guards a handler of static files as the API is guarded, except that another site may link
// to the root, as an alert or a runbook does. Plain HTTP is redirected on a secured node.
func (s Site) Page(files http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setSafetyHeaders(w)
		switch err := s.admit(r, r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"); {
		case err == nil:
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout)) // It fails only with no connection.
			files.ServeHTTP(w, r)
		case errors.Is(err, errPlaintext):
			http.Redirect(w, r, (&url.URL{Scheme: "https", Host: r.Host, Path: r.URL.Path}).String(), http.StatusTemporaryRedirect)
		default:
			http.Error(w, err.Error(), http.StatusForbidden)
		}
	})
}

func setSafetyHeaders(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
}

func (s Site) admit(r *http.Request, followsLink bool) error {
	switch host := (&url.URL{Host: r.Host}).Hostname(); {
	case !s.Secured && !s.answersTo(host):
		return fault.New(apipb.Code_FORBIDDEN, "this node is not secured, so it does not answer to the name %s, which any site could "+
			"point at it; use the node's IP address, or start it with that name in --console-hosts", fault.Quote(host))
	case !followsLink && fromAnotherSite(r):
		return errCrossSite
	case s.Secured && r.TLS == nil:
		return errPlaintext
	}
	return nil
}

// answersTo checks the Host header against DNS rebinding: a site that points its own name at this
// node would share the console's origin. A secured node is safe anyway, since that site has no
// credential.
func (s Site) answersTo(host string) bool {
	host = strings.TrimSuffix(host, ".")
	same := func(name string) bool { return name != "" && strings.EqualFold(strings.TrimSuffix(name, "."), host) }
	_, err := netip.ParseAddr(host)
	return err == nil || same("localhost") || slices.ContainsFunc(s.Hosts, same)
}

// fromAnotherSite judges every request as a POST, since the library lets any GET pass.
func fromAnotherSite(r *http.Request) bool {
	post := *r
	post.Method = http.MethodPost
	return origins.Check(&post) != nil
}
