package ferry;

import java.util.Optional;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;

/** The settings that several kinds of client take. What a request leaves out keeps its default. */
public final class Settings {
    private Settings() {
    }

    @SuppressWarnings("deprecation") // the older kind of namespace
    static void apply(ClientConfig client, Request request) {
        client.setNamesrvAddr(request.endpoints());
        client.setUseTLS(request.tls());
        Optional.ofNullable(request.instance()).ifPresent(client::setInstanceName);
        Optional.ofNullable(request.namespace()).ifPresent(client::setNamespace);
        Optional.ofNullable(request.namespaceV2()).ifPresent(namespace -> Release.setNamespaceV2(client, namespace));
        Optional.ofNullable(request.routeInterval()).ifPresent(client::setPollNameServerInterval);
    }

    static RPCHook signer(Request request) {
        return request.accessKey() == null
            ? null : new AclClientRPCHook(new SessionCredentials(request.accessKey(), request.secret()));
    }

    static MessageSelector selector(Request request) {
        return request.sql() != null ? MessageSelector.bySql(request.sql()) : MessageSelector.byTag(tags(request));
    }

    public static String tags(Request request) {
        return Optional.ofNullable(request.tags()).orElse("*");
    }

    public static Optional<ConsumeFromWhere> start(Request request) {
        return Optional.ofNullable(request.from()).map(from -> switch (from) {
            case "first" -> ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET;
            case "timestamp" -> ConsumeFromWhere.CONSUME_FROM_TIMESTAMP;
            default -> ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET;
        });
    }
}
