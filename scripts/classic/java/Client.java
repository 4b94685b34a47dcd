package ferry;

/** A started producer or consumer, which takes the ops after "open". */
public interface Client {
    /** Returns the op's result, or null. */
    Object call(Request request) throws Exception;

    /** A client that takes no op but "close". */
    static Client closedBy(Runnable close) {
        return request -> {
            if (!request.op().equals("close")) {
                throw new IllegalArgumentException("no op " + request.op());
            }
            close.run();
            return null;
        };
    }
}
