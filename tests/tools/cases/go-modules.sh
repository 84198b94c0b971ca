use go
serve_go
go env -w GOPROXY="$REGISTRY/go" GOSUMDB=off
write ~/.netrc "machine 127.0.0.1 login user password $TOKEN"
write go.mod 'module project' 'go 1.21'
write main.go 'package main' 'import _ "example.invalid/tiny-old"' 'func main() {}'
as_user 'go mod tidy; go build'
remember_caches ~/go ~/.cache/go-build

hides_token ~/.netrc
check_package_manager 'rm -f project' 'go build; ./project 2>&1' \
    'go get example.invalid/tiny-new; echo "package main; import _ \"example.invalid/tiny-new\"" >new.go'
