# The registry also serves Debian's builds of maven's plugins.
need mvn
serve_maven
ln -s /usr/share/maven-repo/* "$SERVED/maven"
write ~/.m2/settings.xml <<XML
<settings>
  <servers><server><id>company</id><username>user</username><password>$TOKEN</password></server></servers>
  <mirrors><mirror><id>company</id><mirrorOf>*</mirrorOf><url>$REGISTRY/maven</url></mirror></mirrors>
</settings>
XML
plugin() {
    for version in "/usr/share/maven-repo/org/apache/maven/plugins/$1"/[0-9]*; do :; done
    echo "<plugin><artifactId>$1</artifactId><version>${version##*/}</version></plugin>"
}
write pom.xml <<XML
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>project</artifactId><version>1</version>
  <properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>example</groupId><artifactId>tiny-old</artifactId><version>1.0.0</version></dependency>
  </dependencies>
  <build><plugins>$(plugin maven-resources-plugin)$(plugin maven-compiler-plugin)</plugins></build>
</project>
XML
as_user 'mvn --batch-mode --quiet compile'
remember_caches ~/.m2

hides_token ~/.m2/settings.xml
# Main compiles only against the packages that it names.
check_package_manager 'rm -rf target' 'mvn --batch-mode --quiet compile >&2; javap -c target/classes/Main.class | tr _ -' \
    'sed -i "/tiny.old/{p;s/old/new/}" pom.xml src/main/java/Main.java'
