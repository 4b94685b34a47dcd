package cmdutil

import (
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/security/certs"
)

// secretVariable has no flag, because other users can read a process's command line.
const secretVariable = "FERRY_SECRET"

// credentials authenticate a command to a secured cluster.
type credentials struct {
	files                 certs.Files
	accessKey, secretFile string
	// secret is cached, because secretFile may be a pipe that can be read only once.
	secret string
}

func (c *credentials) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.files.CA, "ca", "", "use TLS, and trust the authority in this `FILE` (FERRY_CA)")
	flags.StringVar(&c.accessKey, "access-key", "", "act as the user with this `NAME` (FERRY_ACCESS_KEY)")
	flags.StringVar(&c.secretFile, "secret-file", "", "a `FILE` with that user's secret (FERRY_SECRET_FILE, or FERRY_SECRET itself)")
	flags.StringVar(&c.files.Cert, "tls-cert", "", "act with this certificate `FILE` of the cluster, which may do everything (FERRY_TLS_CERT)")
	flags.StringVar(&c.files.Key, "tls-key", "", "a `FILE` with that certificate's key (FERRY_TLS_KEY)")
}

func (c *credentials) apply(settings *adminclient.Config) (err error) {
	switch {
	case *c == credentials{}:
		return nil
	case (c.files.Cert == "") != (c.files.Key == ""):
		return Usagef("give --tls-cert and --tls-key together")
	case c.accessKey == "" && c.secretFile != "":
		return Usagef("--secret-file needs --access-key, the name of its user")
	case c.accessKey != "" && c.secretFile == "" && os.Getenv(secretVariable) == "":
		return Usagef("--access-key needs --secret-file, or the secret in %s", secretVariable)
	case c.accessKey != "" && access.CheckName(c.accessKey) != nil:
		return Usagef("--access-key is not a user's name; see `ferry user list`")
	}
	if c.secret == "" && c.secretFile == "" {
		c.secret = strings.TrimSpace(os.Getenv(secretVariable))
	} else if c.secret == "" {
		if c.secret, err = ReadSecret("secret-file", c.secretFile); err != nil {
			return err
		}
	}
	settings.AccessKey, settings.Secret = c.accessKey, c.secret
	settings.TLS, err = certs.ToNodes(c.files)
	return err
}

// CertFiles returns the values of --ca, --tls-cert and --tls-key.
func (env *Env) CertFiles() certs.Files { return env.credentials.files }

// UsesTLS reports whether any credential was given, each of which turns TLS on.
func (env *Env) UsesTLS() bool { return env.credentials != credentials{} }
