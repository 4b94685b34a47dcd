import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

class Example {
    public static void main(String[] args) throws Exception {
        String ferry = System.getenv().getOrDefault("NAMESRV_ADDR", "127.0.0.1:8081");

        var consumer = new DefaultMQPushConsumer("billing");
        consumer.setNamesrvAddr(ferry);
        consumer.subscribe("orders", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> System.out.println(new String(message.getBody(), StandardCharsets.UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        var producer = new DefaultMQProducer("shop");
        producer.setNamesrvAddr(ferry);
        producer.start();
        var message = new Message("orders", "order 42 is unpaid".getBytes(StandardCharsets.UTF_8));
        message.setDelayTimeLevel(1); // one second
        producer.send(message);
    }
}
