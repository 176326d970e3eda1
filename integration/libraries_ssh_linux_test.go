package integration

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
)

func TestSSH(t *testing.T) { besidePackageNet(t, sharedMemory, network.testSSH) }

func TestKernelSSH(t *testing.T) {
	needKernel(t)
	besidePackageNet(t, defaultRoCE, network.testSSH)
}

// testSSH reaches a server through a jump host, so one connection carries another. That
// has sessions at once, each of which outlasts the keys.
func (n network) testSSH(t *testing.T) {
	w, rig := n.watched(t, 2), newSSHRig(t)
	jumpHost, target := w.Listen(), w.Listen()
	jumpHostEnded := inBackground(func() error {
		return rig.serve(jumpHost, func(request ssh.NewChannel) error { return forwardSSH(w, request) })
	})
	targetEnded := inBackground(func() error { return rig.serve(target, catOverSSH) })

	conn, err := w.DialContext(bounded(t), "tcp", jumpHost.Addr().String())
	require.NoError(t, err)
	renew(t, conn)
	jump := rig.client(t, conn)
	tunnel, err := jump.DialContext(bounded(t), "tcp", target.Addr().String())
	require.NoError(t, err)
	client := rig.client(t, tunnel)

	overPool(t, 6, func(i int) error {
		session, err := client.NewSession()
		if err != nil {
			return err
		}
		defer session.Close()
		input := noise(2*sshRekeyBytes + i)
		session.Stdin = bytes.NewReader(input)
		output, err := session.Output("cat")
		assert.True(t, bytes.Equal(input, output), "%d bytes came back for %d, or others", len(output), len(input))
		return err
	})

	require.NoError(t, client.Close())
	require.ErrorIs(t, targetEnded(), io.EOF)
	require.NoError(t, conn.(halfCloser).CloseWrite())
	require.ErrorIs(t, jumpHostEnded(), io.EOF)
	require.ErrorIs(t, jump.Wait(), io.EOF)
}

const sshRekeyBytes = 64 << 10

// An sshRig has one key, for hosts and users alike.
type sshRig struct{ key ssh.Signer }

func newSSHRig(t *testing.T) sshRig {
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	key, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	return sshRig{key}
}

func (r sshRig) client(t *testing.T, conn net.Conn) *ssh.Client {
	session, channels, requests, err := ssh.NewClientConn(conn, "", &ssh.ClientConfig{
		Config: ssh.Config{RekeyThreshold: sshRekeyBytes},
		Auth:   []ssh.AuthMethod{ssh.PublicKeys(r.key)}, HostKeyCallback: ssh.FixedHostKey(r.key.PublicKey()),
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return ssh.NewClient(session, channels, requests)
}

// serve takes one connection, and returns what ended it, or else a channel.
func (r sshRig) serve(l net.Listener, handle func(ssh.NewChannel) error) error {
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	config := &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
		// This takes a RemoteAddr that is a *net.TCPAddr, with the right IP.
		return &ssh.Permissions{CriticalOptions: map[string]string{"source-address": addressOf(l.Addr()).Addr().String()}}, nil
	}}
	config.AddHostKey(r.key)
	server, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests)
	var handlers errgroup.Group
	for channel := range channels {
		handlers.Go(func() error { return handle(channel) })
	}
	return cmp.Or(handlers.Wait(), server.Wait())
}

// catOverSSH takes any command for cat.
func catOverSSH(request ssh.NewChannel) error {
	channel, requests, err := request.Accept()
	if err != nil {
		return err
	}
	defer channel.Close()
	exec, ok := <-requests
	if !ok {
		return errors.New("a session had no command")
	}
	if err := exec.Reply(true, nil); err != nil {
		return err
	}
	if _, err := io.Copy(channel, channel); err != nil {
		return err
	}
	_, err = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{0}))
	return err
}

// forwardSSH serves a direct-tcpip channel (RFC 4254, section 7.2).
func forwardSSH(w watchedNetwork, request ssh.NewChannel) error {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	if err := ssh.Unmarshal(request.ExtraData(), &to); err != nil {
		return err
	}
	conn, err := w.DialContext(w.t.Context(), "tcp", net.JoinHostPort(to.Host, fmt.Sprint(to.Port)))
	if err != nil {
		return errors.Join(err, request.Reject(ssh.ConnectionFailed, err.Error()))
	}
	defer conn.Close()
	channel, requests, err := request.Accept()
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests)
	answered := inBackground(func() error {
		_, _ = io.Copy(channel, conn) // which fails once the client has closed the channel
		return failureOf(io.Copy(io.Discard, conn))
	})
	_, err = io.Copy(conn, channel)
	return errors.Join(err, conn.(halfCloser).CloseWrite(), answered())
}
