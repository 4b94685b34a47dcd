package ferry;

import java.util.Optional;
import java.util.function.Supplier;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** The calls that differ between the client's major versions, for 5.x. */
public final class Release {
    private Release() {
    }

    public static DefaultMQProducer withCodec(String codec, Supplier<DefaultMQProducer> make) {
        DefaultMQProducer producer = make.get();
        Optional.ofNullable(codec).map(CompressionType::of).ifPresent(producer::setCompressType);
        return producer;
    }

    static void setBroadcasting(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    public static void setPop(DefaultMQPushConsumer consumer) {
        consumer.setClientRebalance(false);
    }

    static void setNamespaceV2(ClientConfig client, String namespace) {
        client.setNamespaceV2(namespace);
    }

    static void setTimer(Message message, Request request) {
        Optional.ofNullable(request.delaySeconds()).ifPresent(message::setDelayTimeSec);
        Optional.ofNullable(request.delayMs()).ifPresent(message::setDelayTimeMs);
        Optional.ofNullable(request.due()).ifPresent(message::setDeliverTimeMs);
    }

    static String recallHandle(SendResult result) {
        return result.getRecallHandle();
    }

    static String recall(DefaultMQProducer producer, Request request) throws Exception {
        return producer.recallMessage(request.topic(), request.handle());
    }
}
