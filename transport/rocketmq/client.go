package rocketmq

import (
	"cmp"
	"context"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	clientIDHeader = "x-mq-client-id"
	languageHeader = "x-mq-language"
	versionHeader  = "x-mq-client-version"
)

// client is what a call reveals about its maker.
type client struct {
	clients.Library
	// authority is the host and port that the client believes it dialled.
	authority string
	tls       bool
	// remote means that the connection came from beyond this machine's loopback.
	remote bool
}

func clientOf(ctx context.Context) client {
	caller := client{Library: libraryOf(ctx), authority: grpcx.Header(ctx, ":authority")}
	if connection, ok := peer.FromContext(ctx); ok {
		_, caller.tls = connection.AuthInfo.(credentials.TLSInfo)
		if address, ok := connection.Addr.(*net.TCPAddr); ok {
			caller.remote = !address.IP.IsLoopback()
		}
	}
	return caller
}

func libraryOf(ctx context.Context) clients.Library {
	return clients.Identify(grpcx.Header(ctx, languageHeader), grpcx.Header(ctx, versionHeader))
}

// libraryIn believes a client's settings over its headers.
func libraryIn(ctx context.Context, settings *rmqpb.Settings) clients.Library {
	agent := settings.GetUserAgent()
	if agent.GetLanguage() == rmqpb.Language_LANGUAGE_UNSPECIFIED {
		return libraryOf(ctx)
	}
	return clients.Identify(agent.Language.String(), cmp.Or(grpcx.Header(ctx, versionHeader), agent.Version))
}

// requireClientID is for calls that mean nothing without knowing who made them.
func requireClientID(ctx context.Context) (string, error) {
	id := grpcx.Header(ctx, clientIDHeader)
	if id == "" {
		return "", refuse(rmqpb.Code_CLIENT_ID_REQUIRED, "this call needs the client's id in the %s header", clientIDHeader)
	}
	return id, nil
}
