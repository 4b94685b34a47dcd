package ferry.spring;

import ferry.Client;
import ferry.Messages;
import ferry.Request;
import ferry.Sender;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** The ops of a producer, through the template. */
record TemplateSender(RocketMQTemplate template, Runnable close) implements Client {
    @Override
    public Object call(Request request) throws Exception {
        return switch (request.op()) {
            case "send" -> send(request, request.topic() + (request.tag() == null ? "" : ":" + request.tag()));
            // The template has no method for this.
            case "recall" -> template.getProducer().recallMessage(request.topic(), request.handle());
            default -> Client.closedBy(close).call(request);
        };
    }

    private Object send(Request request, String destination) throws Exception {
        if (request.batch() != null) {
            var batch = request.batch().stream().map(body -> compose(request, body)).toList();
            return Messages.receipt(template.syncSend(destination, batch));
        }
        Message<String> message = compose(request, request.body());
        switch (String.valueOf(request.mode())) {
            case "async":
                var outcome = new Messages.Outcome();
                template.asyncSend(destination, message, outcome);
                return Messages.receipt(outcome.get());
            case "oneway":
                template.sendOneWay(destination, message);
                return null;
            case "request":
                // The starter's client, 5.3.2, ends a blocking request as soon as it is sent, whatever the broker.
                var reply = new Reply();
                template.sendAndReceive(destination, message, reply, Sender.REPLY_TIMEOUT_MS);
                return Map.of("reply", reply.get());
            default:
                return Messages.receipt(sendSync(request, destination, message));
        }
    }

    private SendResult sendSync(Request request, String destination, Message<String> message) {
        if (request.decision() != null) {
            return template.sendMessageInTransaction(destination, message, request.decision());
        } else if (request.shard() != null) {
            return template.syncSendOrderly(destination, message, request.shard());
        } else if (request.delaySeconds() != null) {
            return template.syncSendDelayTimeSeconds(destination, message, request.delaySeconds());
        } else if (request.delayMs() != null) {
            return template.syncSendDelayTimeMills(destination, message, request.delayMs());
        } else if (request.due() != null) {
            return template.syncSendDeliverTimeMills(destination, message, request.due());
        }
        return template.syncSend(destination, message, template.getProducer().getSendMsgTimeout(), request.delayLevel());
    }

    private static Message<String> compose(Request request, String body) {
        return MessageBuilder.withPayload(body).copyHeaders(request.properties())
            .setHeader(RocketMQHeaders.FLAG, request.flag())
            .setHeader(RocketMQHeaders.KEYS, request.keys() == null ? null : String.join(" ", request.keys()))
            .build();
    }

    private static final class Reply extends CompletableFuture<String> implements RocketMQLocalRequestCallback<String> {
        @Override
        public void onSuccess(String body) {
            complete(body);
        }

        @Override
        public void onException(Throwable error) {
            completeExceptionally(error);
        }
    }
}
