package adminclient

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/security/access"
)

func securityOptions(address string, config Config) []grpc.DialOption {
	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if config.TLS != nil {
		// The authority is the host that the certificate must name.
		options = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(config.TLS)), grpc.WithAuthority(address)}
	}
	if config.AccessKey != "" {
		options = append(options, grpc.WithPerRPCCredentials(signer{config.AccessKey, config.Secret}))
	}
	return options
}

type signer struct{ key, secret string }

func (s signer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return access.Sign(s.key, s.secret, time.Now()), nil
}

// RequireTransportSecurity is true because an eavesdropper could replay a signature.
func (signer) RequireTransportSecurity() bool { return true }
