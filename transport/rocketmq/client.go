package rocketmq

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	clientIDHeader = "x-mq-client-id"
	languageHeader = "x-mq-language"
	versionHeader  = "x-mq-client-version"
)

// client is what a call reveals about the library that made it.
type client struct {
	language rmqpb.Language
	version  string
	// authority is the host and port that the client believes it dialled.
	authority string
	tls       bool
	// remote means that the connection came from beyond this machine's loopback.
	remote bool
}

func clientOf(ctx context.Context) client {
	caller := client{
		language:  parseLanguage(grpcx.Header(ctx, languageHeader)),
		version:   grpcx.Header(ctx, versionHeader),
		authority: grpcx.Header(ctx, ":authority"),
	}
	if connection, ok := peer.FromContext(ctx); ok {
		_, caller.tls = connection.AuthInfo.(credentials.TLSInfo)
		if address, ok := connection.Addr.(*net.TCPAddr); ok {
			caller.remote = !address.IP.IsLoopback()
		}
	}
	return caller
}

func parseLanguage(name string) rmqpb.Language {
	switch name = strings.ToUpper(name); name {
	case "HTTP", "NODEJS": // The Node client calls itself HTTP.
		return rmqpb.Language_NODE_JS
	case "GO":
		return rmqpb.Language_GOLANG
	default:
		return rmqpb.Language(rmqpb.Language_value[name])
	}
}

// requireClientID is for calls that mean nothing without knowing who made them.
func requireClientID(ctx context.Context) (string, error) {
	id := grpcx.Header(ctx, clientIDHeader)
	if id == "" {
		return "", refuse(rmqpb.Code_CLIENT_ID_REQUIRED, "this call needs the client's id in the %s header", clientIDHeader)
	}
	return id, nil
}
