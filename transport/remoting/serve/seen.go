package serve

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// Seen is the node's table of clients. Enter the connection in it as Caller, once a call has been admitted.
func (c *Conn) Seen() *clienttable.Table { return c.server.config.Clients }

// Caller is the connection's client. Its address stands for its id until its first heartbeat.
func (c *Conn) Caller() clienttable.Caller {
	return clienttable.Caller{
		Key: clienttable.Key{Protocol: apipb.ClientProtocol_CLIENT_PROTOCOL_REMOTING, Connection: c.ID},
		Describe: func() clienttable.Details {
			language, release := c.Library().identify()
			address := c.RemoteAddr().String()
			return clienttable.Details{ID: cmp.Or(c.Client().ID, address), User: c.User(), Address: address, Language: string(language), Version: release}
		},
	}
}

// identify gives a release only for Java. Other libraries give the version of a Java release that they imitate.
func (l Library) identify() (_ clients.Language, release string) {
	language := clients.Identify(l.Language, "").Language
	if language == clients.Java {
		release = remoting.Release(l.Version)
	}
	return language, release
}
