# Each `serve_*` starts the registry with version 1.0.0 of tiny-old and tiny-new, whose code gives the package's name.

# serve_each PUBLISHER: runs `PUBLISHER NAME` for each package, in an empty folder.
serve_each() {
    start_registry
    for package in tiny-old tiny-new; do
        mkdir -p "$CASE_FOLDER/sources/$package"
        (
            cd "$CASE_FOLDER/sources/$package"
            "$1" "$package"
        )
    done
}

digest() { "$1sum" "$2" | cut -d' ' -f1; }

# JavaScript

# index_npm NAME VERSION: describes a tarball that is already in place.
index_npm() (
    tarball=npm/$1/-/$1-$2.tgz
    node=$EVERYDAY/node/bin/node
    integrity=$("$node" -p 'crypto.hash("sha512", fs.readFileSync(0), "base64")' <"$SERVED/$tarball")
    write "$SERVED/npm/$1/index.json" <<JSON
{"name": "$1", "dist-tags": {"latest": "$2"},
 "time": {"modified": "2020-01-01T00:00:00.000Z", "$2": "2020-01-01T00:00:00.000Z"},
 "versions": {"$2": {"name": "$1", "version": "$2", "bin": {"$1": "cli.js"}, "dist": {
   "tarball": "$REGISTRY/$tarball", "shasum": "$(digest sha1 "$SERVED/$tarball")", "integrity": "sha512-$integrity"}}}}
JSON
)

publish_npm() {
    write package/package.json "{\"name\": \"$1\", \"version\": \"1.0.0\", \"bin\": {\"$1\": \"cli.js\"}}"
    write package/index.js "module.exports = '$1';"
    write package/cli.js '#!/usr/bin/env node' 'console.log("ran", require("."));'
    chmod +x package/cli.js
    mkdir -p "$SERVED/npm/$1/-"
    tar -czf "$SERVED/npm/$1/-/$1-1.0.0.tgz" package
    index_npm "$1" 1.0.0
}

# Also gives the user a ~/.npmrc with a token, and a project that needs tiny-old.
serve_npm() {
    serve_each publish_npm
    write ~/.npmrc "registry=$REGISTRY/npm/" "//$REGISTRY_HOST/npm/:_authToken=$TOKEN" \
        audit=false fund=false update-notifier=false
    write package.json '{"name": "project", "version": "1.0.0", "license": "MIT",' \
        '"scripts": {"start": "node main.js"}, "dependencies": {"tiny-old": "1.0.0"}}'
    write main.js 'for (const name in require("./package.json").dependencies) console.log("loaded", require(name));'
}

# check_pnpm NAME: the same case serves each version of pnpm.
check_pnpm() {
    use node "$1"
    serve_npm
    write ~/.config/pnpm/config.yaml 'updateNotifier: false'
    as_user 'pnpm install'
    remember_caches ~/.local/share/pnpm ~/.cache/pnpm
    hides_token ~/.npmrc

    # With no terminal to ask on, pnpm either refuses a node_modules from another store or makes it again.
    touch node_modules/made-by-the-user
    downloads_nothing prints 'loaded tiny-old' jailed 'pnpm install; pnpm start'
    allow --host "$REGISTRY_HOST"
    downloads tiny-new prints 'loaded tiny-new' jailed 'pnpm add tiny-new; pnpm start'
    [ -e node_modules/made-by-the-user ] || fail "pnpm replaced the user's node_modules"

    rm -rf node_modules
    downloads_nothing prints 'loaded tiny-new' jailed 'pnpm install; pnpm start'
    absent .pnpm-store node_modules/.pnpm-store ../.pnpm-store
    caches_are_unchanged
    prints 'loaded tiny-old' as_user 'pnpm install; pnpm remove tiny-new; pnpm start'
}

# Python

publish_wheel() {
    module=$(echo "$1" | tr - _)
    about=$module-1.0.0.dist-info wheel=$module-1.0.0-py3-none-any.whl
    write "$module.py" "NAME = '$1'"
    write "$about/METADATA" 'Metadata-Version: 2.1' "Name: $1" 'Version: 1.0.0'
    write "$about/WHEEL" 'Wheel-Version: 1.0' 'Generator: test' 'Root-Is-Purelib: true' 'Tag: py3-none-any'
    write "$about/RECORD" "$module.py,," "$about/METADATA,," "$about/WHEEL,," "$about/RECORD,,"
    mkdir -p "$SERVED/simple/$1"
    zip -qr "$SERVED/simple/$1/$wheel" .
    write "$SERVED/simple/$1/index.html" \
        "<!DOCTYPE html><a href=\"$wheel#sha256=$(digest sha256 "$SERVED/simple/$1/$wheel")\">$wheel</a>"
}

# Also gives the user a pip.conf with a password in the index's address, and a main.py.
serve_pypi() {
    serve_each publish_wheel
    # pip caches what comes over plain HTTP only from a trusted host.
    write ~/.config/pip/pip.conf '[global]' "index-url = http://user:$TOKEN@$REGISTRY_HOST/simple" \
        'trusted-host = 127.0.0.1' 'disable-pip-version-check = true'
    write main.py 'import importlib, importlib.util' 'for name in filter(importlib.util.find_spec, ["tiny_old", "tiny_new"]):' \
        '    print("loaded", importlib.import_module(name).NAME)'
}

# The JVM

publish_jar() {
    class=$(echo "$1" | tr - _) into=$SERVED/maven/example/$1/1.0.0
    write "$class.java" "public class $class { public String toString() { return \"loaded $1\"; } }"
    javac "$class.java"
    write "$into/$1-1.0.0.pom" '<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>' \
        "<artifactId>$1</artifactId><version>1.0.0</version></project>"
    zip -q "$into/$1-1.0.0.jar" "$class.class"
    for file in "$into"/*; do digest sha1 "$file" >"$file.sha1"; done
}

# Also gives the project a Main class that uses tiny-old.
serve_maven() {
    need_java
    serve_each publish_jar
    write src/main/java/Main.java 'public class Main { public static void main(String[] arguments) {' \
        'System.out.println(new tiny_old());' '} }'
}

# Others

publish_go() {
    module=example.invalid/$1
    write "$module@v1.0.0/go.mod" "module $module" 'go 1.21'
    write "$module@v1.0.0/tiny.go" 'package tiny' "func init() { println(\"loaded $1\") }"
    into=$SERVED/go/$module/@v
    write "$into/list" v1.0.0
    write "$into/v1.0.0.info" '{"Version": "v1.0.0", "Time": "2020-01-01T00:00:00Z"}'
    cp "$module@v1.0.0/go.mod" "$into/v1.0.0.mod"
    zip -qrD "$into/v1.0.0.zip" example.invalid
}

serve_go() { serve_each publish_go; }

publish_crate() {
    write "$1-1.0.0/Cargo.toml" '[package]' "name = \"$1\"" 'version = "1.0.0"' 'edition = "2021"'
    write "$1-1.0.0/src/lib.rs" "pub const NAME: &str = \"$1\";"
    write "$SERVED/cargo/config.json" "{\"dl\": \"$REGISTRY/cargo/{crate}-{version}.crate\"}"
    tar -czf "$SERVED/cargo/$1-1.0.0.crate" "$1-1.0.0"
    sum=$(digest sha256 "$SERVED/cargo/$1-1.0.0.crate")
    write "$SERVED/cargo/ti/ny/$1" \
        "{\"name\": \"$1\", \"vers\": \"1.0.0\", \"deps\": [], \"cksum\": \"$sum\", \"features\": {}, \"yanked\": false}"
}

serve_cargo() { serve_each publish_crate; }

publish_gem() {
    write "lib/$1.rb" "puts 'loaded $1'"
    write "$1.gemspec" "Gem::Specification.new('$1', '1.0.0') do |gem|" \
        "gem.summary = 'Tiny'; gem.authors = ['Test']; gem.files = ['lib/$1.rb']" end
    mkdir -p "$SERVED/ruby/gems"
    gem build --silent --output "$SERVED/ruby/gems/$1-1.0.0.gem" "$1.gemspec" 2>/dev/null
}

serve_gems() {
    serve_each publish_gem
    gem generate_index --silent --directory "$SERVED/ruby"
}

# The package holds source, so that making it needs no compiler.
publish_nuget() {
    write "$1.nuspec" "<package><metadata><id>$1</id><version>1.0.0</version>" \
        '<authors>Test</authors><description>Tiny</description></metadata></package>'
    write "build/$1.props" '<Project><ItemGroup><Compile Include="$(MSBuildThisFileDirectory)*.cs"/></ItemGroup></Project>'
    write "build/$1.cs" "static class $(echo "$1" | tr - _) { [System.Runtime.CompilerServices.ModuleInitializer]" \
        "internal static void Load() => System.Console.WriteLine(\"loaded $1\"); }"
    write "$SERVED/nuget/$1/index.json" '{"versions": ["1.0.0"]}'
    mkdir "$SERVED/nuget/$1/1.0.0"
    zip -qrD "$SERVED/nuget/$1/1.0.0/$1.1.0.0.nupkg" .
}

serve_nuget() {
    serve_each publish_nuget
    write "$SERVED/nuget/index.json" \
        "{\"version\": \"3.0.0\", \"resources\": [{\"@id\": \"$REGISTRY/nuget/\", \"@type\": \"PackageBaseAddress/3.0.0\"}]}"
}

publish_composer() {
    write composer.json "{\"name\": \"example/$1\"}"
    write tiny.php "<?php echo \"loaded $1\\n\";"
    mkdir -p "$SERVED/php"
    zip -qr "$SERVED/php/$1.zip" .
    write "$SERVED/php/example/$1.json" "{\"packages\": {\"example/$1\": [{\"name\": \"example/$1\", \"version\": \"1.0.0\"," \
        "\"autoload\": {\"files\": [\"tiny.php\"]}, \"dist\": {\"type\": \"zip\", \"url\": \"$REGISTRY/php/$1.zip\"}}]}}"
}

serve_composer() {
    serve_each publish_composer
    write "$SERVED/php/packages.json" '{"metadata-url": "/php/%package%.json"}'
}
