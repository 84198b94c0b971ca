use gradle
serve_maven
at_exit 'gradle --stop; wait_for_gradle'
write ~/.gradle/gradle.properties "mirrorUrl=$REGISTRY/maven" "mirrorPassword=$TOKEN"
write settings.gradle 'rootProject.name = "project"'
write build.gradle 'plugins { id "application" }' 'application { mainClass = "Main" }' \
    'repositories { maven { url = mirrorUrl; allowInsecureProtocol = true } }' \
    'dependencies { implementation "example:tiny-old:1.0.0" }'
as_user 'gradle --no-daemon --quiet run'
wait_for_gradle
remember_caches ~/.gradle

hides_token ~/.gradle/gradle.properties
check_package_manager 'rm -rf build .gradle' 'gradle --quiet run' \
    'sed -i "/tiny.old/{p;s/old/new/}" build.gradle src/main/java/Main.java'
