package ferry

import (
	"errors"
	"os"
	"strings"

	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
)

// credentials returns an operator's, which present the nodes' certificate, and a client's, which sign each call.
func credentials(files certs.Files, secretFile string) (operator, client rmq.Credentials, _ error) {
	secret, noSecret := os.ReadFile(secretFile)
	withCert, noCert := certs.ToNodes(files)
	withoutCert, noCA := certs.ToNodes(certs.Files{CA: files.CA})
	client = rmq.Credentials{TLS: withoutCert, Key: "admin", Secret: strings.TrimSpace(string(secret))}
	return rmq.Credentials{TLS: withCert}, client, errors.Join(noSecret, noCert, noCA)
}
