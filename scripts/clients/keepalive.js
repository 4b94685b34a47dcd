// Turns on gRPC keepalive in the Node client, so that it drops a dead connection within 20 s.
const stubs = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/service_grpc_pb');

stubs.MessagingServiceClient = new Proxy(stubs.MessagingServiceClient, {
  construct: (Client, [address, credentials]) =>
    new Client(address, credentials, { 'grpc.keepalive_time_ms': 10_000, 'grpc.keepalive_timeout_ms': 10_000 }),
});
