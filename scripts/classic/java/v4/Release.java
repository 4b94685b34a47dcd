package ferry;

import java.util.function.Supplier;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;

/** The calls that differ between the client's major versions, for 4.9. */
final class Release {
    private Release() {
    }

    /** A producer reads its codec from a property as it is made. The setter changes only the label on its bodies. */
    static synchronized DefaultMQProducer withCodec(String codec, Supplier<DefaultMQProducer> make) {
        if (codec == null) {
            return make.get();
        }
        System.setProperty(MixAll.MESSAGE_COMPRESS_TYPE, codec);
        try {
            return make.get();
        } finally {
            System.clearProperty(MixAll.MESSAGE_COMPRESS_TYPE);
        }
    }

    static void setBroadcasting(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static void setPop(DefaultMQPushConsumer consumer) {
        throw new UnsupportedOperationException("4.9 has no POP");
    }

    static void setNamespaceV2(ClientConfig client, String namespace) {
        throw new UnsupportedOperationException("4.9 has no namespaceV2");
    }

    static void setTimer(Message message, Request request) {
        if (request.delaySeconds() != null || request.delayMs() != null || request.due() != null) {
            throw new UnsupportedOperationException("4.9 has no timers");
        }
    }

    static String recallHandle(SendResult result) {
        return null;
    }

    static String recall(DefaultMQProducer producer, Request request) {
        throw new UnsupportedOperationException("4.9 has no recall");
    }
}
