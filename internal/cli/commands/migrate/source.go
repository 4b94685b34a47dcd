package migrate

import (
	"crypto/tls"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/config"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/internal/units"
)

// secretVariable has no flag, because other users can read a process's command line.
const secretVariable = "FERRY_SOURCE_SECRET"

// sourceFlags say how to reach RocketMQ.
type sourceFlags struct {
	nameServers           []string
	accessKey, secretFile string
	tls, skipVerify       bool
	ca, cert, key         string
}

func (f *sourceFlags) addAddress(cmd *cobra.Command) {
	flagtype.New("H:P,...", units.ParseAddresses).Var(cmd.Flags(), &f.nameServers, "namesrv", "", "RocketMQ's name servers (required)")
}

func (f *sourceFlags) addSecurity(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.accessKey, "source-access-key", "", "read as the RocketMQ user with this `NAME` (FERRY_SOURCE_ACCESS_KEY)")
	flags.StringVar(&f.secretFile, "source-secret-file", "", "a `FILE` with that user's secret (or "+secretVariable+" itself)")
	flags.BoolVar(&f.tls, "source-tls", false, "use TLS to RocketMQ, and trust the system's authorities")
	flags.StringVar(&f.ca, "source-ca", "", "use TLS to RocketMQ, and trust the authority in this `FILE`")
	flags.BoolVar(&f.skipVerify, "source-tls-skip-verify", false, "use TLS to RocketMQ, and accept any certificate")
	flags.StringVar(&f.cert, "source-tls-cert", "", "use TLS to RocketMQ, and show the certificate in this `FILE`")
	flags.StringVar(&f.key, "source-tls-key", "", "a `FILE` with that certificate's key")
}

func (f *sourceFlags) config(cmd *cobra.Command, timeout time.Duration) (reach source.Config, err error) {
	if err := config.ApplyEnv([]*pflag.Flag{cmd.Flag("source-access-key")}, os.Getenv); err != nil {
		return reach, cmdutil.Usage(err)
	}
	secret := strings.TrimSpace(os.Getenv(secretVariable))
	switch {
	case len(f.nameServers) == 0:
		return reach, cmdutil.Usagef("give --namesrv, the HOST:PORT of a RocketMQ name server")
	case f.accessKey == "" && f.secretFile != "":
		return reach, cmdutil.Usagef("--source-secret-file needs --source-access-key, the name of its user")
	case f.accessKey != "" && f.secretFile == "" && secret == "":
		return reach, cmdutil.Usagef("--source-access-key needs --source-secret-file, or the secret in %s", secretVariable)
	case (f.cert == "") != (f.key == ""):
		return reach, cmdutil.Usagef("give --source-tls-cert and --source-tls-key together")
	case f.ca != "" && f.skipVerify:
		return reach, cmdutil.Usagef("give --source-ca or --source-tls-skip-verify, not both")
	case f.secretFile != "":
		if secret, err = cmdutil.ReadSecret("source-secret-file", f.secretFile); err != nil {
			return reach, err
		}
	}
	reach = source.Config{NameServers: f.nameServers, Timeout: timeout}
	reach.Options.Credentials = remoting.Credentials{AccessKey: f.accessKey, Secret: secret}
	reach.Options.TLS, err = f.tlsConfig()
	return reach, err
}

func (f *sourceFlags) tlsConfig() (*tls.Config, error) {
	if !f.tls && !f.skipVerify && f.ca == "" && f.cert == "" {
		return nil, nil
	}
	settings, err := certs.ToNodes(certs.Files{CA: f.ca})
	if err != nil {
		return nil, err
	}
	// By default a broker makes up a certificate at each start, which nothing can vouch for.
	if settings.InsecureSkipVerify = f.skipVerify; f.cert != "" {
		own, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, errors.Join(errors.New("cannot load --source-tls-cert and --source-tls-key"), err)
		}
		settings.Certificates = []tls.Certificate{own}
	}
	return settings, nil
}

// hintFor names the flag that a failure to read RocketMQ may call for.
func hintFor(err error) string {
	refused, isReply := errors.AsType[*remoting.ReplyError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isReply && (refused.Code == remoting.NoPermission || strings.Contains(refused.Remark, "AclException")):
		return "Give --source-access-key and the secret of a RocketMQ administrator."
	case untrusted:
		return "Name the certificate's authority with --source-ca, or give --source-tls-skip-verify."
	case errors.Is(err, remoting.ErrClosed):
		return "If RocketMQ requires TLS, give --source-tls or --source-ca."
	}
	return ""
}
