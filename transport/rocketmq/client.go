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

// client is what a call reveals about its client.
type client struct {
	clients.Library
	// authority is the host and port that the client believes it dialled.
	authority string
	tls       bool
	// remote is true if the connection is not from loopback.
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

// libraryOf identifies the caller's library by its headers.
func libraryOf(ctx context.Context) clients.Library { return libraryIn(ctx, nil) }

// libraryIn prefers the language in a client's settings, which may be nil, to its header.
func libraryIn(ctx context.Context, settings *rmqpb.Settings) clients.Library {
	language, version := grpcx.Header(ctx, languageHeader), grpcx.Header(ctx, versionHeader)
	if agent := settings.GetUserAgent(); agent.GetLanguage() != rmqpb.Language_LANGUAGE_UNSPECIFIED {
		language, version = agent.Language.String(), cmp.Or(version, agent.Version)
	}
	return clients.Identify(language, version)
}

// requireClientID returns the caller's client id, and fails if the header is missing.
func requireClientID(ctx context.Context) (string, error) {
	id := grpcx.Header(ctx, clientIDHeader)
	if id == "" {
		return "", refuse(rmqpb.Code_CLIENT_ID_REQUIRED, "this call needs the client's id in the %s header", clientIDHeader)
	}
	return id, nil
}
