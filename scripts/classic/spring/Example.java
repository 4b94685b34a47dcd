package shop;

import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.stereotype.Service;

@SpringBootApplication
class Example {
    public static void main(String[] args) {
        var template = SpringApplication.run(Example.class, args).getBean(RocketMQTemplate.class);
        template.syncSendDelayTimeSeconds("orders", "order 42 is unpaid", 1);
    }

    @Service
    @RocketMQMessageListener(topic = "orders", consumerGroup = "billing")
    static class Billing implements RocketMQListener<String> {
        @Override
        public void onMessage(String message) {
            System.out.println(message); // a second later
        }
    }
}
