// Prints the body of http://NAME/, using Go's own resolver and dialer. With a second argument, over TLS.
package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
)

const (
	refused    = 1
	noSuchName = 2
)

func check(err error) {
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	var lookup *net.DNSError
	if errors.As(err, &lookup) && lookup.IsNotFound {
		os.Exit(noSuchName)
	}
	os.Exit(refused)
}

func dial(name string, secure bool) (net.Conn, error) {
	if secure {
		return tls.Dial("tcp", net.JoinHostPort(name, "443"), nil)
	}
	return net.Dial("tcp", net.JoinHostPort(name, "80"))
}

func main() {
	name := os.Args[1]
	connection, err := dial(name, len(os.Args) > 2)
	check(err)
	fmt.Fprintf(connection, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", name)
	response, err := io.ReadAll(connection)
	check(err)
	_, body, _ := strings.Cut(string(response), "\r\n\r\n")
	fmt.Print(body)
}
