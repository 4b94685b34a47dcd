package ferry;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;

/** A Java driver's side of the protocol that ../clients/lib/driver.js describes. */
public abstract class Exchange {
    private final Gson gson = new Gson();
    private final PrintStream output = new PrintStream(System.out, true, UTF_8);
    private final Map<Integer, Client> clients = new ConcurrentHashMap<>();
    private final Map<Integer, CompletableFuture<String>> questions = new ConcurrentHashMap<>();
    private final AtomicInteger numbers = new AtomicInteger();

    /** Starts the client that a request describes. */
    protected abstract Client open(Request request) throws Exception;

    /** Answers requests until the input ends, and then ends the process. */
    protected final void serve() throws IOException {
        // Keep all other output out of the protocol's stream.
        System.setOut(System.err);
        ExecutorService calls = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Request request = gson.fromJson(line, Request.class);
            if (request.question() != null) {
                questions.remove(request.question()).complete(request.answer());
            } else {
                calls.execute(() -> reply(request));
            }
        }
        // A plain exit would wait for the clients' threads.
        Runtime.getRuntime().halt(0);
    }

    /** Leaves the decision of a listener or a transaction checker to the test. */
    public final String ask(Request opening, Map<String, Object> message) {
        int question = numbers.getAndIncrement();
        var answer = new CompletableFuture<String>();
        questions.put(question, answer);
        output.println(gson.toJson(Map.of("question", question, "client", opening.client(), "message", message)));
        return answer.join();
    }

    private void reply(Request request) {
        var reply = new HashMap<String, Object>(Map.of("call", request.call()));
        try {
            if (request.op().equals("open")) {
                clients.put(request.client(), open(request));
            } else {
                reply.put("result", clients.get(request.client()).call(request));
            }
        } catch (Exception | LinkageError error) {
            error.printStackTrace();
            reply.put("error", explain(error));
        }
        output.println(gson.toJson(reply));
    }

    private static String explain(Throwable error) {
        return error + (error.getCause() == null ? "" : ", caused by " + explain(error.getCause()));
    }
}
