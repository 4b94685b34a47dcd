package ferry.spring;

import ferry.Exchange;
import ferry.Exchange.Request;
import org.apache.rocketmq.client.annotation.RocketMQMessageListener;
import org.apache.rocketmq.client.annotation.RocketMQMessageListenerBeanPostProcessor.AnnotationEnhancer;
import org.apache.rocketmq.client.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.core.RocketMQListener;
import org.apache.rocketmq.client.core.RocketMQTransactionChecker;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** A Spring Boot application whose properties make it a producer, a simple consumer or a listener. */
@SpringBootApplication(proxyBeanMethods = false)
class Application {
    @Component
    @ConditionalOnProperty("rocketmq.push-consumer.endpoints")
    @RocketMQMessageListener(consumerGroup = "${rocketmq.push-consumer.consumer-group}")
    record Listener(Exchange exchange, Request opening) implements RocketMQListener {
        @Override
        public ConsumeResult consume(MessageView view) {
            return exchange.consume(opening.client(), view);
        }
    }

    @ConditionalOnProperty("rocketmq.producer.endpoints")
    @RocketMQTransactionListener
    record Checker(Exchange exchange, Request opening) implements RocketMQTransactionChecker {
        @Override
        public TransactionResolution check(MessageView view) {
            return exchange.check(opening.client(), view);
        }
    }

    /** Sets the listener's attributes that take no placeholder. */
    @Bean
    static AnnotationEnhancer attributes(Request opening) {
        return (attributes, listener) -> {
            if (opening.timeout() != null) {
                attributes.put("requestTimeout", (int) (opening.timeout() / 1000));
            }
            if (opening.sql() != null) {
                attributes.put("filterExpressionType", "sql92");
            }
            if (opening.namespace() != null) {
                attributes.put("namespace", opening.namespace());
            }
            return attributes;
        };
    }
}
