package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/** The ops of a producer. */
public final class Sender implements Client {
    public static final long REPLY_TIMEOUT_MS = 30_000;

    private final DefaultMQProducer producer;
    private volatile Message last;

    public Sender(DefaultMQProducer producer) {
        this.producer = producer;
    }

    @Override
    public Object call(Request request) throws Exception {
        return switch (request.op()) {
            case "send" -> request.batch() == null ? send(request) : sendBatch(request);
            case "recall" -> Release.recall(producer, request);
            default -> Client.closedBy(producer::shutdown).call(request);
        };
    }

    private Object sendBatch(Request request) throws Exception {
        var batch = request.batch().stream().map(body -> Messages.compose(request, body)).toList();
        return Messages.receipt(producer.send(batch));
    }

    private Object send(Request request) throws Exception {
        Message message = request.again() ? last : Messages.compose(request, request.body());
        message.setBody(request.body().getBytes(UTF_8));
        last = message;
        if (request.decision() != null) {
            return Messages.receipt(producer.sendMessageInTransaction(message, request.decision()));
        }
        if (request.shard() != null) {
            return Messages.receipt(producer.send(message, new SelectMessageQueueByHash(), request.shard()));
        }
        switch (String.valueOf(request.mode())) {
            case "async":
                var outcome = new Messages.Outcome();
                producer.send(message, outcome);
                return Messages.receipt(outcome.get());
            case "oneway":
                producer.sendOneway(message);
                return null;
            case "request":
                return Map.of("reply", new String(producer.request(message, REPLY_TIMEOUT_MS).getBody(), UTF_8));
            default:
                return Messages.receipt(producer.send(message));
        }
    }
}
