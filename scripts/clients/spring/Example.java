package shop;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.rocketmq.client.annotation.RocketMQMessageListener;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.core.RocketMQListener;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.stereotype.Service;

@SpringBootApplication
class Example {
    public static void main(String[] args) {
        var template = SpringApplication.run(Example.class, args).getBean(RocketMQClientTemplate.class);
        if (template.syncSendDelayMessage("orders", "order 42 is unpaid", Duration.ofSeconds(2)) == null) {
            throw new IllegalStateException("not sent"); // the template only logs a failure
        }
    }

    @Service
    @RocketMQMessageListener(topic = "orders", tag = "*", consumerGroup = "billing")
    static class Billing implements RocketMQListener {
        @Override
        public ConsumeResult consume(MessageView message) {
            System.out.println(StandardCharsets.UTF_8.decode(message.getBody())); // two seconds later
            return ConsumeResult.SUCCESS;
        }
    }
}
