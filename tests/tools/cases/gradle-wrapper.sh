# The wrapper runs the distribution that the user has fetched. No gradle is on PATH.
need_java
start_registry
at_exit './gradlew --stop; wait_for_gradle'
launcher=$(readlink -f "$EVERYDAY/gradle/bin/gradle")
ln -s "${launcher%/bin/gradle}" "$CASE_FOLDER/gradle-9"
(cd "$CASE_FOLDER" && zip -qr0 "$SERVED/gradle-9-bin.zip" gradle-9)
write settings.gradle 'rootProject.name = "project"'
write build.gradle 'plugins { id "application" }' 'application { mainClass = "Main" }'
write src/main/java/Main.java \
    'public class Main { public static void main(String[] arguments) { System.out.println("hello from gradle"); } }'
"$launcher" --no-daemon --quiet wrapper --gradle-distribution-url "$REGISTRY/gradle-9-bin.zip"
downloads gradle-9 as_user './gradlew --version'
wait_for_gradle
remember_caches ~/.gradle

downloads_nothing prints 'hello from gradle' jailed './gradlew --quiet run'
caches_are_unchanged
