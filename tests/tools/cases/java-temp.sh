# Java ignores TMPDIR.
need_java
write Main.java <<'JAVA'
import java.nio.file.*;
public class Main {
    public static void main(String[] arguments) throws Exception {
        Path file = Files.writeString(Files.createTempFile("case", ".txt"), "temporary");
        System.out.println(Files.readString(file));
        Files.delete(file);
        Files.delete(Files.createTempDirectory("case"));
    }
}
JAVA

prints temporary jailed 'javac Main.java; java Main'
prints temporary jailed --tier read-only 'java Main'
