// Sends each input line (method, URL, content type, framing, Base64 body) with the default HttpClient.
import java.io.*;
import java.net.URI;
import java.net.http.*;
import java.net.http.HttpRequest.BodyPublishers;

public class Client {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        for (var line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            var fields = line.split("\t", -1);
            var content = java.util.Base64.getDecoder().decode(fields[4]);
            var body = content.length == 0 ? BodyPublishers.noBody()
                : fields[3].equals("chunked") ? BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(content))
                : BodyPublishers.ofByteArray(content);
            var request = HttpRequest.newBuilder(URI.create(fields[1])).method(fields[0], body)
                .header("Authorization", System.getenv("AUTHORIZATION")).header("Content-Type", fields[2]);
            var response = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
            System.out.println(response.body() + "\t" + response.statusCode());
        }
    }
}
