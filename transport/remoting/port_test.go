package remoting_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// deleteFiles is a request that Ferry will never serve.
const deleteFiles = 27

func TestClientPortTakesEveryKindOfConnection(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	node := c.Nodes[0]
	kinds := []remoting.Options{
		{}, {Binary: true}, {TLS: &tls.Config{InsecureSkipVerify: true}}, {TLS: &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12}},
	}
	for _, options := range kinds {
		client := remotingtest.DialWith(t, node.Address, options)
		reply := client.Expect(remoting.Unsupported, deleteFiles, nil)
		if !strings.Contains(reply.Remark, "request code 27") || reply.Binary != options.Binary {
			t.Errorf("got %+v", reply)
		}
		c.AwaitMetric("ferry_connections", 1)
		client.Close()
		c.AwaitMetric("ferry_connections", 0)
	}
	c.AwaitMetric("ferry_client_problems_total", float64(len(kinds)))
	c.AwaitMetric("ferry_memory_in_flight_bytes", 0)
	if lines := c.Logged("request code 27"); len(lines) != 1 {
		t.Errorf("logged %q, want one line", lines)
	}
}

func TestSecuredNodeNeedsTLSAndASignature(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	good := remotingtest.As(c, "ann")
	plaintext, unsigned, wrong, unknown, token := good, good, good, good, good
	plaintext.TLS, unsigned.Credentials, token.Credentials.Token = nil, remoting.Credentials{}, "token"
	wrong.Credentials.Secret += "x"
	unknown.Credentials = remoting.Credentials{AccessKey: "nobody"}
	for want, options := range map[string]remoting.Options{"only over TLS": plaintext, "no credential": unsigned, "secret is wrong": wrong, "key is unknown": unknown} {
		if reply := remotingtest.DialWith(t, c.Nodes[0].Address, options).Expect(remoting.NoPermission, deleteFiles, nil); !strings.Contains(reply.Remark, want) {
			t.Errorf("got %q, want %q", reply.Remark, want)
		}
	}
	c.AwaitMetric("ferry_auth_refusals_total", 4)
	for _, options := range []remoting.Options{good, token} {
		remotingtest.DialWith(t, c.Nodes[0].Address, options).Expect(remoting.Unsupported, deleteFiles, "body", "a", "b")
	}
}
