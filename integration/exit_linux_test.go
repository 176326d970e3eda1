package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() {
	roles["late reader"] = lateReader
	roles["hasty writer"] = hastyWriter
}

func TestExitLosesNothing(t *testing.T) {
	t.Run("shm", sharedMemory.exitLosesNothing)
}

// exitLosesNothing has a process write all that is taken, close and exit. Only then does its peer read.
func (n network) exitLosesNothing(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0") // or the writer would stay for a second
	for _, protected := range []bool{false, true} {
		for _, stopped := range []bool{false, true} {
			t.Run(fmt.Sprintf("TLS %t, peer stopped %t", protected, stopped), func(t *testing.T) {
				reader := startRole(t, "late reader", n.childDials, strconv.FormatBool(protected), net.JoinHostPort(n.host, "0"))
				writer := startRole(t, "hasty writer", n.childDials, strconv.FormatBool(protected), reader.line())
				require.Equal(t, "ready", reader.line())
				require.Equal(t, "ready", writer.line())
				resume := func() {}
				if stopped {
					resume = reader.stop()
				}
				require.NoError(t, writer.cmd.Process.Signal(cue))
				written := writer.finish()
				resume()
				require.NoError(t, reader.cmd.Process.Signal(cue))
				require.Equal(t, written, reader.finish())
			})
		}
	}
}

const (
	cue = syscall.SIGUSR1
	// exitConnections together can write more than a carrier holds.
	exitConnections = 6
)

func awaitCue() {
	cues := make(chan os.Signal, 1)
	signal.Notify(cues, cue)
	fmt.Println("ready")
	<-cues
}

// exitConfig takes a transport, and whether to use TLS.
func exitConfig(args []string) (config rconn.Config, err error) {
	if config = only(rconn.Transport(args[0])); args[1] == "true" {
		var server *tls.Config
		if server, _, err = testcert.New("server.test"); err == nil {
			config.TLS = &tls.Config{Certificates: server.Certificates, InsecureSkipVerify: true} // each process has its own key
		}
	}
	return config, err
}

// lateReader prints how much came before each EOF, in the order of the dials.
func lateReader(args []string) error {
	config, err := exitConfig(args)
	if err != nil {
		return err
	}
	l, err := (*listener.Config)(&config).Listen(context.Background(), "tcp", args[2])
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	var conns [exitConnections]net.Conn
	for i := range conns {
		if conns[i], err = l.Accept(); err != nil {
			return err
		}
		if _, err := conns[i].Write([]byte{0}); err != nil {
			return err
		}
	}
	awaitCue()
	for _, conn := range conns {
		got, err := io.ReadAll(conn)
		if err != nil || !bytes.HasPrefix(tooMuch(), got) {
			return errors.Join(err, fmt.Errorf("%d bytes came, changed or with no EOF", len(got)))
		}
		fmt.Println(len(got))
	}
	return nil
}

// hastyWriter prints how much each Write took.
func hastyWriter(args []string) error {
	config, err := exitConfig(args)
	if err != nil {
		return err
	}
	var conns [exitConnections]net.Conn
	for i := range conns {
		if conns[i], err = (&rconn.Dialer{Config: config}).Dial("tcp", args[2]); err != nil {
			return err
		}
		if err := readError(conns[i]); err != nil { // it has been accepted
			return err
		}
	}
	block := tooMuch()
	awaitCue()
	for _, conn := range conns {
		_ = conn.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
		taken, err := conn.Write(block)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.Join(err, errors.New("the Write did not time out"))
		}
		fmt.Println(taken)
	}
	for _, conn := range conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}
