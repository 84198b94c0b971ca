# conda's bin/go is a link to go/bin/go, beside the standard library.
use go
[ -L "$EVERYDAY/go/bin/go" ] || fail "conda's go is no longer a link"
write go.mod 'module project' 'go 1.21'
write main.go 'package main' 'func main() { println("hello from go") }'

prints 'hello from go' jailed 'go run . 2>&1; gofmt -l .'
