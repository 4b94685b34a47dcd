package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;

/**
 * Drives a Java client from 5.0.3 on. It is compiled once, against the newest version, so it calls
 * a newer API only when a request needs it.
 */
class Driver extends Exchange {
    static final Duration AWAIT = Duration.ofSeconds(1);

    final ClientServiceProvider provider = ClientServiceProvider.loadService();
    final Map<Integer, Closeable> clients = new ConcurrentHashMap<>();

    public static void main(String[] args) throws IOException {
        new Driver().serve();
    }

    @Override
    protected Object run(Request request) throws ClientException, IOException {
        Closeable client = clients.get(request.client());
        switch (request.op()) {
            case "open" -> clients.put(request.client(), open(request, configure(request)));
            case "close" -> client.close();
            case "commit" -> transactions.get(request.id()).commit();
            case "rollback" -> transactions.get(request.id()).rollback();
            case "ack" -> ((SimpleConsumer) client).ack(received.get(request.receipt()));
            case "change" -> ((SimpleConsumer) client)
                .changeInvisibleDuration(received.get(request.receipt()), Duration.ofMillis(request.invisible()));
            case "send" -> {
                return send((Producer) client, request);
            }
            case "recall" -> {
                return ((Producer) client).recallMessage(request.topic(), request.handle()).getMessageId().toString();
            }
            case "receive" -> {
                return keep(((SimpleConsumer) client).receive(request.count(), Duration.ofMillis(request.invisible())));
            }
            default -> throw new IllegalArgumentException("no op " + request.op());
        }
        return null;
    }

    private static ClientConfiguration configure(Request request) {
        var builder = ClientConfiguration.newBuilder().setEndpoints(request.endpoints());
        if (request.timeout() != null) {
            builder.setRequestTimeout(Duration.ofMillis(request.timeout()));
        }
        if (request.namespace() != null) {
            builder.setNamespace(request.namespace());
        }
        // TLS is the default, and all that 5.0.3 has.
        if (Boolean.FALSE.equals(request.tls())) {
            builder.enableSsl(false);
        }
        if (request.accessKey() != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(request.accessKey(), request.secret()));
        }
        return builder.build();
    }

    Closeable open(Request request, ClientConfiguration config) throws ClientException {
        var filters = Map.of(request.topic(), request.sql() != null
            ? new FilterExpression(request.sql(), FilterExpressionType.SQL92)
            : new FilterExpression(Optional.ofNullable(request.tags()).orElse("*")));
        return switch (request.kind()) {
            case "producer" -> provider.newProducerBuilder().setClientConfiguration(config)
                .setTopics(request.topic()).setTransactionChecker(view -> check(request.client(), view)).build();
            case "simple" -> provider.newSimpleConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group()).setSubscriptionExpressions(filters).setAwaitDuration(AWAIT).build();
            case "push" -> provider.newPushConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group()).setSubscriptionExpressions(filters)
                .setMessageListener(view -> consume(request.client(), view)).build();
            default -> throw new IllegalArgumentException("no client of kind " + request.kind());
        };
    }

    MessageBuilder compose(Request request) {
        var message = provider.newMessageBuilder().setTopic(request.topic()).setBody(request.body().getBytes(UTF_8));
        Optional.ofNullable(request.tag()).ifPresent(message::setTag);
        Optional.ofNullable(request.keys()).ifPresent(message::setKeys);
        Optional.ofNullable(request.properties()).ifPresent(properties -> properties.forEach(message::addProperty));
        Optional.ofNullable(request.messageGroup()).ifPresent(message::setMessageGroup);
        Optional.ofNullable(request.due()).ifPresent(message::setDeliveryTimestamp);
        return message;
    }

    private Map<String, String> send(Producer producer, Request request) throws ClientException {
        if (request.transactional()) {
            Transaction transaction = producer.beginTransaction();
            String id = producer.send(compose(request).build(), transaction).getMessageId().toString();
            transactions.put(id, transaction);
            return Map.of("id", id);
        }
        SendReceipt receipt = producer.send(compose(request).build());
        String id = receipt.getMessageId().toString();
        try {
            return Map.of("id", id, "handle", receipt.getRecallHandle());
        } catch (NoSuchMethodError before508) {
            return Map.of("id", id);
        }
    }
}
