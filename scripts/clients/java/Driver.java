import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.ConsumeResultSuspend;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.LiteSimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.OffsetOption;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Works the Java client for the tests. lib/driver.js describes the exchange. */
final class Driver {
    /** A line of input. What it leaves out is null. */
    private record Request(
        Integer call, String op, Integer client, Integer question, Object answer,
        String kind, String endpoints, String topic, String group, String tags, String sql, Long timeout,
        String namespace, Boolean tls, String accessKey, String secret,
        String body, String tag, String[] keys, Map<String, String> properties, String messageGroup, String liteTopic,
        Long due, Integer priority, boolean transactional,
        String id, String handle, Integer count, Long invisible, Integer receipt, String from, Long value) {
    }

    private static final Duration AWAIT = Duration.ofSeconds(1);

    private final ClientServiceProvider provider = ClientServiceProvider.loadService();
    private final Gson gson = new Gson();
    private final PrintStream output = new PrintStream(System.out, true, UTF_8);
    private final Map<Integer, Closeable> clients = new ConcurrentHashMap<>();
    private final Map<String, Transaction> transactions = new ConcurrentHashMap<>();
    private final Map<Integer, MessageView> received = new ConcurrentHashMap<>();
    private final Map<Integer, CompletableFuture<Object>> questions = new ConcurrentHashMap<>();
    private final AtomicInteger numbers = new AtomicInteger();

    public static void main(String[] args) throws IOException {
        new Driver().serve();
        // A plain exit would wait for the clients' threads.
        Runtime.getRuntime().halt(0);
    }

    private void serve() throws IOException {
        ExecutorService calls = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Request request = gson.fromJson(line, Request.class);
            if (request.question != null) {
                questions.remove(request.question).complete(request.answer);
            } else {
                calls.execute(() -> reply(request));
            }
        }
    }

    private void reply(Request request) {
        var reply = new HashMap<String, Object>(Map.of("call", request.call));
        try {
            reply.put("result", run(request));
        } catch (ClientException | IOException | RuntimeException error) {
            error.printStackTrace();
            reply.put("error", explain(error));
        }
        output.println(gson.toJson(reply));
    }

    private static String explain(Throwable error) {
        return error + (error.getCause() == null ? "" : ", caused by " + explain(error.getCause()));
    }

    private Object run(Request request) throws ClientException, IOException {
        Closeable client = clients.get(request.client);
        switch (request.op) {
            case "open" -> clients.put(request.client, open(request));
            case "close" -> client.close();
            case "commit" -> transactions.get(request.id).commit();
            case "rollback" -> transactions.get(request.id).rollback();
            case "ack" -> ack(client, received.get(request.receipt));
            case "change" -> change(client, received.get(request.receipt), Duration.ofMillis(request.invisible));
            case "subscribe" -> subscribe(client, request);
            case "unsubscribe" -> unsubscribe(client, request.liteTopic);
            case "send" -> {
                return send((Producer) client, request);
            }
            case "recall" -> {
                return ((Producer) client).recallMessage(request.topic, request.handle).getMessageId().toString();
            }
            case "receive" -> {
                return receive(client, request.count, Duration.ofMillis(request.invisible));
            }
            case "subscriptions" -> {
                return ((LitePushConsumer) client).getLiteTopicSet();
            }
            default -> throw new IllegalArgumentException("no op " + request.op);
        }
        return null;
    }

    private Closeable open(Request request) throws ClientException {
        var builder = ClientConfiguration.newBuilder().setEndpoints(request.endpoints);
        Optional.ofNullable(request.timeout).map(Duration::ofMillis).ifPresent(builder::setRequestTimeout);
        Optional.ofNullable(request.namespace).ifPresent(builder::setNamespace);
        Optional.ofNullable(request.tls).ifPresent(builder::enableSsl);
        if (request.accessKey != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(request.accessKey, request.secret));
        }
        ClientConfiguration config = builder.build();
        var filters = Map.of(request.topic, request.sql != null
            ? new FilterExpression(request.sql, FilterExpressionType.SQL92)
            : new FilterExpression(Optional.ofNullable(request.tags).orElse("*")));
        return switch (request.kind) {
            case "producer" -> provider.newProducerBuilder().setClientConfiguration(config)
                .setTopics(request.topic).setTransactionChecker(view -> check(request.client, view)).build();
            case "simple" -> provider.newSimpleConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group).setSubscriptionExpressions(filters).setAwaitDuration(AWAIT).build();
            case "push" -> provider.newPushConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group).setSubscriptionExpressions(filters)
                .setMessageListener(view -> consume(request.client, view)).build();
            case "lite-simple" -> provider.newLiteSimpleConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group).bindTopic(request.topic).setAwaitDuration(AWAIT).build();
            case "lite-push" -> provider.newLitePushConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group).bindTopic(request.topic)
                .setMessageListener(view -> consume(request.client, view)).build();
            default -> throw new IllegalArgumentException("no client of kind " + request.kind);
        };
    }

    private Map<String, String> send(Producer producer, Request request) throws ClientException {
        var message = provider.newMessageBuilder().setTopic(request.topic).setBody(request.body.getBytes(UTF_8));
        Optional.ofNullable(request.tag).ifPresent(message::setTag);
        Optional.ofNullable(request.keys).ifPresent(message::setKeys);
        Optional.ofNullable(request.properties).ifPresent(properties -> properties.forEach(message::addProperty));
        Optional.ofNullable(request.messageGroup).ifPresent(message::setMessageGroup);
        Optional.ofNullable(request.liteTopic).ifPresent(message::setLiteTopic);
        Optional.ofNullable(request.due).ifPresent(message::setDeliveryTimestamp);
        Optional.ofNullable(request.priority).ifPresent(message::setPriority);
        if (!request.transactional) {
            var receipt = producer.send(message.build());
            return Map.of("id", receipt.getMessageId().toString(), "handle", receipt.getRecallHandle());
        }
        Transaction transaction = producer.beginTransaction();
        String id = producer.send(message.build(), transaction).getMessageId().toString();
        transactions.put(id, transaction);
        return Map.of("id", id);
    }

    // The lite consumers share no interface with the others, hence the pairs below.

    private List<Map<String, Object>> receive(Closeable client, int count, Duration invisible) throws ClientException {
        List<MessageView> views = client instanceof LiteSimpleConsumer lite
            ? lite.receive(count, invisible) : ((SimpleConsumer) client).receive(count, invisible);
        var messages = new ArrayList<Map<String, Object>>();
        for (MessageView view : views) {
            int receipt = numbers.getAndIncrement();
            received.put(receipt, view);
            Map<String, Object> message = describe(view);
            message.put("receipt", receipt);
            messages.add(message);
        }
        return messages;
    }

    private static void ack(Closeable client, MessageView view) throws ClientException {
        if (client instanceof LiteSimpleConsumer lite) {
            lite.ack(view);
        } else {
            ((SimpleConsumer) client).ack(view);
        }
    }

    private static void change(Closeable client, MessageView view, Duration invisible) throws ClientException {
        if (client instanceof LiteSimpleConsumer lite) {
            lite.changeInvisibleDuration(view, invisible);
        } else {
            ((SimpleConsumer) client).changeInvisibleDuration(view, invisible);
        }
    }

    private static void subscribe(Closeable client, Request request) throws ClientException {
        OffsetOption offset = request.from == null ? null : switch (request.from) {
            case "min" -> OffsetOption.MIN_OFFSET;
            case "max" -> OffsetOption.MAX_OFFSET;
            case "offset" -> OffsetOption.ofOffset(request.value);
            case "tail" -> OffsetOption.ofTailN(request.value);
            case "time" -> OffsetOption.ofTimestamp(request.value);
            default -> throw new IllegalArgumentException("no offset option " + request.from);
        };
        if (client instanceof LiteSimpleConsumer lite) {
            lite.subscribeLite(request.liteTopic, offset);
        } else {
            ((LitePushConsumer) client).subscribeLite(request.liteTopic, offset);
        }
    }

    private static void unsubscribe(Closeable client, String liteTopic) throws ClientException {
        if (client instanceof LiteSimpleConsumer lite) {
            lite.unsubscribeLite(liteTopic);
        } else {
            ((LitePushConsumer) client).unsubscribeLite(liteTopic);
        }
    }

    private ConsumeResult consume(int client, MessageView view) {
        Object answer = ask(client, view);
        if (answer instanceof Number millis) {
            return ConsumeResultSuspend.of(Duration.ofMillis(millis.longValue()));
        }
        return "success".equals(answer) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    private TransactionResolution check(int client, MessageView view) {
        return switch ((String) ask(client, view)) {
            case "commit" -> TransactionResolution.COMMIT;
            case "rollback" -> TransactionResolution.ROLLBACK;
            default -> TransactionResolution.UNKNOWN;
        };
    }

    private Object ask(int client, MessageView view) {
        int question = numbers.getAndIncrement();
        var answer = new CompletableFuture<Object>();
        questions.put(question, answer);
        output.println(gson.toJson(Map.of("question", question, "client", client, "message", describe(view))));
        return answer.join();
    }

    private static Map<String, Object> describe(MessageView view) {
        var message = new HashMap<String, Object>(Map.of(
            "id", view.getMessageId().toString(), "topic", view.getTopic(), "attempt", view.getDeliveryAttempt(),
            "body", UTF_8.decode(view.getBody()).toString(), "keys", view.getKeys(), "properties", view.getProperties()));
        view.getTag().ifPresent(tag -> message.put("tag", tag));
        view.getMessageGroup().ifPresent(group -> message.put("messageGroup", group));
        view.getLiteTopic().ifPresent(name -> message.put("liteTopic", name));
        view.getDeliveryTimestamp().ifPresent(due -> message.put("due", due));
        view.getPriority().ifPresent(priority -> message.put("priority", priority));
        return message;
    }
}
