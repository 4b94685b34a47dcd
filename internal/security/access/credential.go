package access

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/grpcx"
)

const (
	authorizationHeader = "authorization"
	dateHeader          = "x-mq-date-time"
	scheme              = "MQv2-HMAC-SHA1 "
)

// Sign returns the authentication headers that RocketMQ's clients send. The signature
// covers only the date, in the client's time zone, so anyone who sees the headers can
// replay them for as long as the secret is valid.
func Sign(key, secret string, now time.Time) map[string]string {
	date := now.UTC().Format("20060102T150405Z")
	return map[string]string{
		dateHeader:          date,
		authorizationHeader: scheme + "Credential=" + key + ", SignedHeaders=" + dateHeader + ", Signature=" + hex.EncodeToString(signature(secret, date)),
	}
}

func signature(secret, date string) []byte {
	mac := hmac.New(sha1.New, []byte(secret))
	mac.Write([]byte(date))
	return mac.Sum(nil)
}

// credential is what a caller presented.
type credential struct {
	// unencrypted is true if the call came without TLS.
	unencrypted bool
	certificate bool
	key         string
	// A credential has either a password, or a date and its signature, or madeWith.
	password, date string
	signature      []byte
	madeWith       func(secret string) bool
	// from is set with madeWith.
	from net.Addr
}

// Signature is what a classic client presented, which signs each whole request.
type Signature struct {
	Key      string
	MadeWith func(secret string) bool
	// TLS is nil for a connection without it.
	TLS  *tls.ConnectionState
	From net.Addr
}

// WithSignature marks a call as a classic client's.
func WithSignature(ctx context.Context, shown Signature) context.Context {
	return context.WithValue(ctx, passwordKey{}, credential{
		unencrypted: shown.TLS == nil, certificate: shown.TLS != nil && len(shown.TLS.VerifiedChains) > 0,
		key: shown.Key, madeWith: shown.MadeWith, from: shown.From,
	})
}

type passwordKey struct{}

// WithPassword marks a call from inside the process as made with this access key
// and secret. The caller must have received them securely.
func WithPassword(ctx context.Context, key, secret string) context.Context {
	return context.WithValue(ctx, passwordKey{}, credential{key: key, password: secret})
}

func credentialOf(ctx context.Context) credential {
	if shown, ok := ctx.Value(passwordKey{}).(credential); ok {
		return shown
	}
	connection, _ := peer.FromContext(ctx)
	if connection == nil {
		return credential{unencrypted: true}
	}
	session, encrypted := connection.AuthInfo.(credentials.TLSInfo)
	shown := credential{unencrypted: !encrypted, certificate: len(session.State.VerifiedChains) > 0, date: grpcx.Header(ctx, dateHeader)}
	fields, signed := strings.CutPrefix(grpcx.Header(ctx, authorizationHeader), scheme)
	if !signed {
		return shown
	}
	for field := range strings.SplitSeq(fields, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); name {
		case "Credential":
			shown.key, _, _ = strings.Cut(value, "/") // The Go client adds a scope.
		case "Signature":
			if decoded, err := hex.DecodeString(value); err == nil {
				shown.signature = decoded
			}
		}
	}
	return shown
}

// proves reports whether the credential matches secret, in constant time.
func (c credential) proves(secret string) bool {
	if c.madeWith != nil {
		return c.madeWith(secret)
	}
	if c.password != "" {
		shown, kept := sha256.Sum256([]byte(c.password)), sha256.Sum256([]byte(secret))
		return hmac.Equal(shown[:], kept[:])
	}
	return hmac.Equal(c.signature, signature(secret, c.date)) && c.date != ""
}
