// Natsserver runs a NATS server with JetStream on a loopback port, for package natstest. It is a
// separate module so that programs which import ebb do not depend on the server's code.
//
// It prints its URL and its address in the cluster once it accepts connections, and shuts down when its standard input closes.
// A test that crashes therefore leaves no server behind.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

func main() {
	options := server.Options{Host: "127.0.0.1", JetStream: true, NoSigs: true}
	flag.IntVar(&options.Port, "port", server.RANDOM_PORT, "the port to listen on, or -1 for any free one")
	flag.StringVar(&options.StoreDir, "store", "", "the `folder` for JetStream's files")
	flag.StringVar(&options.ServerName, "name", "", "the server's name, which makes it a member of a cluster")
	routes := flag.String("routes", "", "the `URLs` of other members")
	flag.Parse()
	if options.ServerName != "" {
		options.Cluster = server.ClusterOpts{Name: "test", Host: options.Host, Port: server.RANDOM_PORT}
		options.Routes = server.RoutesFromStr(*routes)
	}
	s, err := server.NewServer(&options)
	if err != nil {
		log.Fatal(err)
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		log.Fatal("the NATS server did not start")
	}
	fmt.Println(s.ClientURL(), s.ClusterAddr())
	_, _ = io.Copy(io.Discard, os.Stdin) // an error also means that the test has gone
	s.Shutdown()
	s.WaitForShutdown()
}
