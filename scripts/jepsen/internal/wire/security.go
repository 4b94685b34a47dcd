package wire

import (
	"context"
	"crypto/tls"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// User is a credential.
type User struct{ Key, Secret string }

// Security is how clients reach a secured cluster.
type Security struct {
	TLS *tls.Config
	// App signs the calls of RocketMQ's protocol, and Admin those of the admin API.
	App, Admin User
	// Unprivileged has grants only on other topics.
	Unprivileged User
}

func (s *Security) dialOptions() []grpc.DialOption {
	if s == nil {
		return []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	}
	return []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(s.TLS)), grpc.WithPerRPCCredentials(signer{s})}
}

// signer implements credentials.PerRPCCredentials.
type signer struct{ *Security }

func (s signer) GetRequestMetadata(_ context.Context, service ...string) (map[string]string, error) {
	user := s.App
	if strings.HasSuffix(service[0], apipb.Admin_ServiceDesc.ServiceName) {
		user = s.Admin
	}
	return access.Sign(user.Key, user.Secret, time.Now()), nil
}

func (signer) RequireTransportSecurity() bool { return true }
