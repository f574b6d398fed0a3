import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import liquibase.Liquibase;
import liquibase.database.jvm.JdbcConnection;
import liquibase.resource.ClassLoaderResourceAccessor;

/** Migrates its database, records sales in it, and counts them in Valkey and in memory. */
public final class Sales {
    private final Connection database = connect();
    private final Socket valkey;
    private final BufferedReader replies;
    private int served;

    private Sales(URI address) throws IOException, SQLException {
        valkey = new Socket(address.getHost(), address.getPort());
        replies = new BufferedReader(new InputStreamReader(valkey.getInputStream(), UTF_8));
        command("PING");
    }

    public static void main(String[] arguments) throws Exception {
        var files = new ClassLoaderResourceAccessor();
        try (var migrations = new Liquibase("changelog.xml", files, new JdbcConnection(connect()))) {
            migrations.update("");
        }
        var sales = new Sales(URI.create(System.getenv("REDIS_URL")));
        // Otherwise each body waits for the client's delayed acknowledgement of the headers.
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var server = HttpServer.create(new InetSocketAddress(Integer.parseInt(System.getenv("PORT"))), 0);
        server.createContext("/healthz", exchange -> respond(exchange, "{}"));
        server.createContext("/sales/", sales::record);
        server.start();
    }

    private static Connection connect() throws SQLException {
        var env = System.getenv();
        var url = "jdbc:postgresql://%s:%s/%s".formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"));
        return DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"));
    }

    private static void respond(HttpExchange exchange, String json) throws IOException {
        try (exchange) {
            var body = json.getBytes(UTF_8);
            exchange.getResponseHeaders().set("Content-Type", "application/json");
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
        }
    }

    /** Sends Valkey a command whose reply is one line, and returns that without its type. */
    private String command(String line) throws IOException {
        valkey.getOutputStream().write((line + "\r\n").getBytes(UTF_8));
        return replies.readLine().substring(1);
    }

    private void record(HttpExchange exchange) throws IOException {
        try (var insert = database.prepareStatement("insert into sales (cents) values (?) returning id")) {
            insert.setInt(1, Integer.parseInt(exchange.getRequestURI().getPath().substring("/sales/".length())));
            var row = insert.executeQuery();
            row.next();
            var json = "{\"id\": %d, \"counted\": %s, \"served\": %d}";
            respond(exchange, json.formatted(row.getInt(1), command("INCR sales"), ++served));
        } catch (SQLException error) {
            throw new IOException(error);
        }
    }
}
