package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/security/certs"
)

// secretVariable has no flag, since a command line is there for all to see.
const secretVariable = "FERRY_SECRET"

// credentials are what a command shows a secured cluster.
type credentials struct {
	files                 certs.Files
	accessKey, secretFile string
	// secret is kept, because a pipe can be read only once.
	secret string
}

func (c *credentials) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.files.CA, "ca", "", "use TLS, and trust the authority in this `FILE` (FERRY_CA)")
	flags.StringVar(&c.accessKey, "access-key", "", "act as the user with this `NAME` (FERRY_ACCESS_KEY)")
	flags.StringVar(&c.secretFile, "secret-file", "", "a `FILE` with that user's secret (FERRY_SECRET_FILE, or FERRY_SECRET itself)")
	flags.StringVar(&c.files.Cert, "tls-cert", "", "act with this certificate `FILE` of the cluster, which may do everything (FERRY_TLS_CERT)")
	flags.StringVar(&c.files.Key, "tls-key", "", "a `FILE` with that certificate's key (FERRY_TLS_KEY)")
}

func (c *credentials) fill(settings *client.Config) (err error) {
	switch {
	case *c == credentials{}:
		return nil
	case (c.files.Cert == "") != (c.files.Key == ""):
		return usagef("give --tls-cert and --tls-key together")
	case c.accessKey == "" && c.secretFile != "":
		return usagef("--secret-file needs --access-key, the name of its user")
	case c.accessKey != "" && c.secretFile == "" && os.Getenv(secretVariable) == "":
		return usagef("--access-key needs --secret-file, or the secret in %s", secretVariable)
	case c.accessKey != "" && access.CheckName(c.accessKey) != nil:
		return usagef("--access-key is not a user's name; see `ferry user list`")
	}
	if c.secret == "" && c.secretFile == "" {
		c.secret = strings.TrimSpace(os.Getenv(secretVariable))
	} else if c.secret == "" {
		if c.secret, err = readSecret("secret-file", c.secretFile); err != nil {
			return err
		}
	}
	settings.AccessKey, settings.Secret = c.accessKey, c.secret
	settings.TLS, err = certs.ToNodes(c.files)
	return err
}

// readSecret never quotes the path, in case it was given the secret instead.
func readSecret(flag, path string) (string, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(file, 4*access.LongestSecret))
		_ = file.Close() // It was only read.
	}
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return "", fmt.Errorf("cannot read the file that --%s names: %w", flag, failure.Err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	if err != nil || secret == "" || strings.ContainsAny(secret, " \n\x00") {
		return "", fmt.Errorf("the file that --%s names must hold a secret and nothing else, as UTF-8", flag)
	}
	return secret, nil
}
