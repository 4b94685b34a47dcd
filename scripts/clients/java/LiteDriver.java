package ferry;

import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.ConsumeResultSuspend;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.LiteSimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.OffsetOption;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;

/** Drives the newest Java client, which adds lite topics and priorities. */
final class LiteDriver extends Driver {
    public static void main(String[] args) throws IOException {
        new LiteDriver().serve();
    }

    // The lite consumers share no interface with each other, or with the rest.
    @Override
    protected Object run(Request request) throws ClientException, IOException {
        Closeable client = clients.get(request.client());
        if (client instanceof LiteSimpleConsumer consumer) {
            return run(consumer, request);
        }
        return client instanceof LitePushConsumer consumer ? run(consumer, request) : super.run(request);
    }

    private Object run(LiteSimpleConsumer consumer, Request request) throws ClientException, IOException {
        switch (request.op()) {
            case "subscribe" -> consumer.subscribeLite(request.liteTopic(), offset(request));
            case "unsubscribe" -> consumer.unsubscribeLite(request.liteTopic());
            case "ack" -> consumer.ack(received.get(request.receipt()));
            case "change" ->
                consumer.changeInvisibleDuration(received.get(request.receipt()), Duration.ofMillis(request.invisible()));
            case "receive" -> {
                return keep(consumer.receive(request.count(), Duration.ofMillis(request.invisible())));
            }
            default -> {
                return super.run(request);
            }
        }
        return null;
    }

    private Object run(LitePushConsumer consumer, Request request) throws ClientException, IOException {
        switch (request.op()) {
            case "subscribe" -> consumer.subscribeLite(request.liteTopic(), offset(request));
            case "unsubscribe" -> consumer.unsubscribeLite(request.liteTopic());
            case "subscriptions" -> {
                return consumer.getLiteTopicSet();
            }
            default -> {
                return super.run(request);
            }
        }
        return null;
    }

    private static OffsetOption offset(Request request) {
        return request.from() == null ? null : switch (request.from()) {
            case "min" -> OffsetOption.MIN_OFFSET;
            case "max" -> OffsetOption.MAX_OFFSET;
            case "offset" -> OffsetOption.ofOffset(request.value());
            case "tail" -> OffsetOption.ofTailN(request.value());
            case "time" -> OffsetOption.ofTimestamp(request.value());
            default -> throw new IllegalArgumentException("no offset option " + request.from());
        };
    }

    @Override
    Closeable open(Request request, ClientConfiguration config) throws ClientException {
        return switch (request.kind()) {
            case "lite-simple" -> provider.newLiteSimpleConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group()).bindTopic(request.topic()).setAwaitDuration(AWAIT).build();
            case "lite-push" -> provider.newLitePushConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group()).bindTopic(request.topic())
                .setMessageListener(view -> consume(request.client(), view)).build();
            default -> super.open(request, config);
        };
    }

    @Override
    MessageBuilder compose(Request request) {
        MessageBuilder message = super.compose(request);
        Optional.ofNullable(request.liteTopic()).ifPresent(message::setLiteTopic);
        Optional.ofNullable(request.priority()).ifPresent(message::setPriority);
        return message;
    }

    @Override
    protected ConsumeResult resultOf(Object answer) {
        if (answer instanceof Number millis) {
            return ConsumeResultSuspend.of(Duration.ofMillis(millis.longValue()));
        }
        return super.resultOf(answer);
    }

    @Override
    protected Map<String, Object> describe(MessageView view) {
        Map<String, Object> message = super.describe(view);
        view.getLiteTopic().ifPresent(name -> message.put("liteTopic", name));
        view.getPriority().ifPresent(priority -> message.put("priority", priority));
        return message;
    }
}
