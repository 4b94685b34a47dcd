package console

import (
	"errors"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var safetyHeaders = map[string]string{
	// With no trusted types, the browser refuses to parse any string as markup.
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// requestTimeout bounds a whole request, so that a stalled browser releases its resources.
const requestTimeout = 2 * time.Minute

// guard rejects cross-site requests, and sets security headers and deadlines.
func (c *console) guard(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for name, value := range safetyHeaders {
			w.Header().Set(name, value)
		}
		// These fail only on a writer with no underlying connection.
		connection, deadline := http.NewResponseController(w), time.Now().Add(requestTimeout)
		_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline)

		switch err := c.admit(r); {
		case err == nil:
			next(w, r)
		case r.Method == http.MethodPost:
			c.reply(w, nil, err)
		case errors.Is(err, errPlaintext):
			http.Redirect(w, r, (&url.URL{Scheme: "https", Host: r.Host, Path: r.URL.Path}).String(), http.StatusTemporaryRedirect)
		default:
			http.Error(w, err.Error(), http.StatusForbidden)
		}
	}
}

var (
	errPlaintext = fault.New(apipb.Code_UNAUTHENTICATED, "this node is secured, and takes credentials only over TLS; use https")
	errCrossSite = fault.New(apipb.Code_FORBIDDEN, "the console answers only its own page, and another made this request; open the console itself")
	errNotJSON   = fault.New(apipb.Code_FORBIDDEN, "a call's Content-Type must be application/json")

	// origins compares Origin with Host, for a browser that sends no Sec-Fetch-Site.
	origins http.CrossOriginProtection
)

func (c *console) admit(r *http.Request) error {
	host := (&url.URL{Host: r.Host}).Hostname()
	contentType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case !c.Secured && !c.answersTo(host):
		return fault.New(apipb.Code_FORBIDDEN, "this node is not secured, so its console does not answer to the name %s, which any site could "+
			"point at it; use the node's IP address, or start it with that name in --console-hosts", fault.Quote(host))
	case fromAnotherSite(r) && !followsLink(r), origins.Check(r) != nil:
		return errCrossSite
	case r.Method == http.MethodPost && contentType != "application/json":
		// No form can send this type, and another site's script must first pass a CORS preflight, which always fails.
		return errNotJSON
	case c.Secured && r.TLS == nil:
		return errPlaintext
	}
	return nil
}

// answersTo checks the Host header against DNS rebinding: a site that points its own name
// at this node would share the console's origin. A secured node is safe anyway, since that
// site has no session.
func (c *console) answersTo(host string) bool {
	host = strings.TrimSuffix(host, ".")
	same := func(name string) bool { return name != "" && strings.EqualFold(strings.TrimSuffix(name, "."), host) }
	_, err := netip.ParseAddr(host)
	return err == nil || same("localhost") || slices.ContainsFunc(c.Hosts, same)
}

// fromAnotherSite is also true for another port of the same host, which browsers call same-site.
func fromAnotherSite(r *http.Request) bool {
	return !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site"))
}

// followsLink allows navigation from another site, so that an alert or a runbook can link
// to a view. Opening a view changes nothing.
func followsLink(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
}
