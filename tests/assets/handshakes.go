// Opens COUNT TLS connections to NAME, and prints the nanoseconds that each handshake took.
//
//	handshakes COUNT NAME
package main

import (
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"os"
	"strconv"
	"time"
)

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	address, err := net.ResolveTCPAddr("tcp4", os.Args[2]+":443")
	if err != nil {
		log.Fatal(err)
	}
	// Verifying would add the same to both sides of a comparison, and flatter the firewall.
	settings := &tls.Config{ServerName: os.Args[2], InsecureSkipVerify: true}
	for i := 0; i < count; i++ {
		start := time.Now()
		connection, err := tls.Dial("tcp4", address.String(), settings)
		if err != nil {
			log.Fatal(err)
		}
		elapsed := time.Since(start)
		connection.Close()
		fmt.Println(elapsed.Nanoseconds())
	}
}
