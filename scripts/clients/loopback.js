// Keeps the Node client on loopback. Given a name, gRPC would ask a name server for its TXT records.
const dns = require('node:dns');

dns.promises.resolveTxt = async () => [];
