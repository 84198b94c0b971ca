# Java ignores HTTPS_PROXY. A refused host must still get the proxy's 403, so that the refusal is reported.
need_java
write Fetch.java <<'JAVA'
import java.net.*;
public class Fetch {
    public static void main(String[] arguments) throws Exception {
        try {
            var connection = (HttpURLConnection) URI.create(arguments[0]).toURL().openConnection();
            System.out.println(connection.getResponseCode());
        } catch (java.io.IOException error) {
            System.out.println(error);
        }
    }
}
JAVA
javac Fetch.java
if ! in_jail; then
    start_registry
    export JAVA_TOOL_OPTIONS="-DproxyHost=127.0.0.1 -DproxyPort=$REGISTRY_PORT"
fi

prints 403 jailed 'java Fetch https://refused.example.invalid/'
prints 403 jailed 'java Fetch http://refused.example.invalid/'
