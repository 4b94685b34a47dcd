package ferry.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import ferry.Exchange;
import ferry.Messages;
import ferry.Release;
import ferry.Request;
import ferry.Settings;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListenerBeanPostProcessor.AnnotationEnhancer;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** A Spring Boot application whose properties make it a producer, a pull consumer or a listener. */
@SpringBootApplication(proxyBeanMethods = false)
class Application {
    /** Sets what the listener's annotation has no attribute for. */
    interface Tuned extends RocketMQPushConsumerLifecycleListener {
        Request opening();

        @Override
        default void prepareStart(DefaultMQPushConsumer consumer) {
            Optional.ofNullable(opening().timestamp()).ifPresent(consumer::setConsumeTimestamp);
            Optional.ofNullable(opening().routeInterval()).ifPresent(consumer::setPollNameServerInterval);
            if (opening().pop()) {
                Release.setPop(consumer);
            }
        }
    }

    @Component
    @ConditionalOnProperty(name = "role", havingValue = "listener")
    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}")
    record Listener(Exchange exchange, Request opening) implements RocketMQListener<MessageExt>, Tuned {
        @Override
        public void onMessage(MessageExt message) {
            if (!exchange.ask(opening, Messages.describe(message)).equals("success")) {
                throw new IllegalStateException("the test fails this message");
            }
        }
    }

    @Component
    @ConditionalOnProperty(name = "role", havingValue = "replier")
    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}")
    record Replier(Exchange exchange, Request opening) implements RocketMQReplyListener<MessageExt, String>, Tuned {
        @Override
        public String onMessage(MessageExt message) {
            return exchange.ask(opening, Messages.describe(message));
        }
    }

    @ConditionalOnProperty(name = "role", havingValue = "transactional")
    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes") // the interface's
    record Checker(Exchange exchange, Request opening) implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object decision) {
            return state((String) decision);
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            var headers = message.getHeaders();
            return state(exchange.ask(opening, Map.of("body", new String((byte[]) message.getPayload(), UTF_8),
                "transactionId", headers.get("rocketmq_TRANSACTION_ID"), "topic", headers.get("rocketmq_TOPIC"))));
        }

        private static RocketMQLocalTransactionState state(String decision) {
            return switch (decision) {
                case "commit" -> RocketMQLocalTransactionState.COMMIT;
                case "rollback" -> RocketMQLocalTransactionState.ROLLBACK;
                default -> RocketMQLocalTransactionState.UNKNOWN;
            };
        }
    }

    /** Sets the listener's attributes, most of which take no placeholder. */
    @Bean
    static AnnotationEnhancer attributes(Request opening) {
        return (attributes, listener) -> {
            attributes.put("selectorType", opening.sql() == null ? SelectorType.TAG : SelectorType.SQL92);
            attributes.put("selectorExpression", Optional.ofNullable(opening.sql()).orElse(Settings.tags(opening)));
            attributes.put("consumeMode", opening.orderly() ? ConsumeMode.ORDERLY : ConsumeMode.CONCURRENTLY);
            attributes.put("messageModel", opening.broadcast() ? MessageModel.BROADCASTING : MessageModel.CLUSTERING);
            attributes.put("delayLevelWhenNextConsume", opening.retryLevel());
            attributes.put("enableMsgTrace", opening.trace());
            attributes.put("tlsEnable", String.valueOf(opening.tls()));
            Settings.start(opening).ifPresent(from -> attributes.put("consumeFromWhere", from));
            Optional.ofNullable(opening.instance()).ifPresent(name -> attributes.put("instanceName", name));
            Optional.ofNullable(opening.maxReconsumes()).ifPresent(limit -> attributes.put("maxReconsumeTimes", limit));
            return attributes;
        };
    }

    /** Sets what the template's clients have no property for. */
    @Bean
    static BeanPostProcessor tuning(Request opening) {
        return new BeanPostProcessor() {
            @Override
            public Object postProcessBeforeInitialization(Object bean, String name) {
                if (bean instanceof ClientConfig client && opening.routeInterval() != null) {
                    client.setPollNameServerInterval(opening.routeInterval());
                }
                if (bean instanceof DefaultMQProducer producer) {
                    Release.withCodec(opening.codec(), () -> producer);
                }
                if (bean instanceof DefaultLitePullConsumer consumer) {
                    consumer.setAutoCommit(false);
                    Settings.start(opening).ifPresent(consumer::setConsumeFromWhere);
                    Optional.ofNullable(opening.timestamp()).ifPresent(consumer::setConsumeTimestamp);
                }
                return bean;
            }
        };
    }
}
