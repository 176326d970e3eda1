package listener_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/rdmaconn/rdmaconn/listener"
)

// A server takes its socket from systemd, or from the process that it replaces.
func ExampleFrom() {
	file := os.NewFile(3, "socket") // systemd's first, and the first of exec.Cmd.ExtraFiles
	inherited, err := net.FileListener(file)
	if err != nil {
		log.Fatal(err)
	}
	file.Close()
	socket, ok := inherited.(*net.TCPListener)
	if !ok {
		log.Fatal("descriptor 3 is no TCP socket")
	}
	l, err := listener.From(socket)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	log.Fatal(http.Serve(l, nil))
}

// A server starts its successor, which calls From, and then finishes its own requests.
func ExampleListener_File() {
	l, err := listener.Listen("tcp", ":8080")
	if err != nil {
		log.Fatal(err)
	}
	var server http.Server
	served := make(chan error)
	go func() { served <- server.Serve(l) }()

	// When it is time to restart:
	file, err := l.(*listener.Listener).File()
	if err != nil {
		log.Fatal(err)
	}
	successor := exec.Command("./server")
	successor.ExtraFiles = []*os.File{file}
	ready, err := successor.StdoutPipe()
	if err != nil {
		log.Fatal(err)
	}
	if err := successor.Start(); err != nil {
		log.Fatal(err)
	}
	file.Close()
	if _, err := ready.Read(make([]byte, 1)); err != nil { // it prints a line after From
		log.Fatal(err)
	}

	// Shutdown drops each request that it has not read yet, so the last clients get some time.
	l.Close()
	log.Print(<-served)
	time.Sleep(time.Second)
	if err := server.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
}
