package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Converts between the client's messages and the tests'. */
public final class Messages {
    private Messages() {
    }

    static Message compose(Request request, String body) {
        var message = new Message(request.topic(), body.getBytes(UTF_8));
        message.setFlag(request.flag());
        Optional.ofNullable(request.tag()).ifPresent(message::setTags);
        Optional.ofNullable(request.keys()).ifPresent(message::setKeys);
        Optional.ofNullable(request.properties()).ifPresent(properties -> properties.forEach(message::putUserProperty));
        if (request.delayLevel() > 0) {
            message.setDelayTimeLevel(request.delayLevel());
        }
        Release.setTimer(message, request);
        return message;
    }

    public static Map<String, Object> describe(MessageExt message) {
        var fields = new HashMap<String, Object>(Map.of(
            "id", message.getMsgId(), "topic", message.getTopic(), "body", new String(message.getBody(), UTF_8),
            "flag", message.getFlag(), "properties", new HashMap<>(message.getProperties()),
            "reconsumes", message.getReconsumeTimes(), "queue", message.getQueueId(), "offset", message.getQueueOffset(),
            "bornAt", message.getBornTimestamp(), "storedAt", message.getStoreTimestamp()));
        fields.put("broker", message.getBrokerName());
        fields.put("transactionId", message.getTransactionId());
        fields.put("tag", message.getTags());
        fields.put("keys", message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" ")));
        return fields;
    }

    public static List<Map<String, Object>> describe(List<MessageExt> messages) {
        return messages == null ? List.of() : messages.stream().map(Messages::describe).toList();
    }

    public static Map<String, Object> receipt(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        var fields = new HashMap<String, Object>(Map.of(
            "id", result.getMsgId(), "queue", result.getMessageQueue().getQueueId(), "offset", result.getQueueOffset()));
        fields.put("offsetId", result.getOffsetMsgId());
        fields.put("handle", Release.recallHandle(result));
        return fields;
    }

    /** The outcome of an async send. */
    public static final class Outcome extends CompletableFuture<SendResult> implements SendCallback {
        @Override
        public void onSuccess(SendResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable error) {
            completeExceptionally(error);
        }
    }
}
