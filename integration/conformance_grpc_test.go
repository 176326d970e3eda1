package integration

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// echoService is gRPC's own test service, with each payload sent back.
type echoService struct {
	pb.UnimplementedTestServiceServer
	streamEnds chan error
}

func (echoService) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: request.GetPayload()}, nil
}

func (s echoService) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) (err error) {
	defer func() { s.streamEnds <- err }()
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: request.GetPayload()}); err != nil {
			return err
		}
	}
}

type grpcServer struct {
	*grpc.Server
	streamEnds <-chan error
	served     func() error
}

func startGRPCServer(t *testing.T, l net.Listener, options ...grpc.ServerOption) grpcServer {
	const maxStreams = 4 // in a test
	server, service := grpc.NewServer(options...), echoService{streamEnds: make(chan error, maxStreams)}
	pb.RegisterTestServiceServer(server, service)
	served := sync.OnceValue(inBackground(func() error { return server.Serve(l) }))
	t.Cleanup(func() {
		server.Stop()
		assert.NoError(t, served())
	})
	return grpcServer{server, service.streamEnds, served}
}

type grpcClient struct {
	pb.TestServiceClient
	conn *grpc.ClientConn
}

func (n network) newGRPCClient(t *testing.T, address net.Addr, security credentials.TransportCredentials, options ...grpc.DialOption) grpcClient {
	const retry = 20 * time.Millisecond
	conn, err := grpc.NewClient("passthrough:///"+address.String(), append(options,
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return n.dial(ctx, "tcp", address) }),
		grpc.WithTransportCredentials(security),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: retry, MaxDelay: retry}, MinConnectTimeout: patience}))...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return grpcClient{pb.NewTestServiceClient(conn), conn}
}

func (c grpcClient) requireUnaryEcho(t *testing.T, size int, options ...grpc.CallOption) {
	t.Helper()
	response, err := c.UnaryCall(bounded(t), &pb.SimpleRequest{Payload: &pb.Payload{Body: noise(size)}}, options...)
	require.NoError(t, err)
	require.True(t, bytes.Equal(noise(size), response.GetPayload().GetBody()))
}

type echoStream = pb.TestService_FullDuplexCallClient

// openStream returns a stream that has reached the server.
func (c grpcClient) openStream(ctx context.Context, t *testing.T) echoStream {
	stream, err := c.FullDuplexCall(ctx)
	require.NoError(t, err)
	requireStreamEcho(t, stream, 1)
	return stream
}

// requireStreamEcho sends while it receives.
func requireStreamEcho(t *testing.T, stream echoStream, sizes ...int) {
	t.Helper()
	sending := inBackground(func() (err error) {
		for _, size := range sizes {
			err = errors.Join(err, stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: noise(size)}}))
		}
		return err
	})
	for _, size := range sizes {
		response, err := stream.Recv()
		require.NoError(t, err)
		require.True(t, bytes.Equal(noise(size), response.GetPayload().GetBody()))
	}
	require.NoError(t, sending())
}

func requireStreamEnd(t *testing.T, stream echoStream) {
	t.Helper()
	require.NoError(t, stream.CloseSend())
	_, err := stream.Recv()
	require.Same(t, io.EOF, err)
}

func (n network) grpcInTheClear(t *testing.T) {
	n.grpcCalls(t, insecure.NewCredentials(), insecure.NewCredentials())
}

func (n network) grpcOverTLS(t *testing.T) {
	server, client := tlsConfigs(t)
	n.grpcCalls(t, credentials.NewTLS(server), credentials.NewTLS(client))
}

// With keep-alive, both ends of gRPC set a socket option if they find a *net.TCPConn.
func (n network) grpcKeepAlive(t *testing.T) {
	l := n.listener(t)
	startGRPCServer(t, l, grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: patience}))
	pings := grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute, Timeout: patience})
	n.newGRPCClient(t, l.Addr(), insecure.NewCredentials(), pings).requireUnaryEcho(t, 100)
}

// The connection's own keep-alive is all that there is here.
func (n network) grpcNoticesAVanishedHost(t *testing.T) {
	l := n.listener(t)
	server := startGRPCServer(t, l)
	client := n.newGRPCClient(t, l.Addr(), insecure.NewCredentials())
	stream := client.openStream(bounded(t), t)

	restore := sync.OnceFunc(n.cut())
	defer restore()
	_, err := stream.Recv()
	assert.Equal(t, codes.Unavailable, status.Code(err), err)
	require.Error(t, await(t, server.streamEnds))

	restore()
	client.requireUnaryEcho(t, 100, grpc.WaitForReady(true))
}

func (n network) grpcCalls(t *testing.T, serverSecurity, clientSecurity credentials.TransportCredentials) {
	l := n.listener(t)
	server := startGRPCServer(t, l, grpc.Creds(serverSecurity))
	client := n.newGRPCClient(t, l.Addr(), clientSecurity)

	var remote peer.Peer
	client.requireUnaryEcho(t, 0, grpc.Peer(&remote))
	assert.IsType(t, &net.TCPAddr{}, remote.Addr)
	assert.Equal(t, l.Addr().String(), remote.Addr.String())

	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	cancelled, kept := client.openStream(ctx, t), client.openStream(bounded(t), t)
	client.requireUnaryEcho(t, 200_000)
	cancel()
	_, err := cancelled.Recv()
	assert.Equal(t, codes.Canceled, status.Code(err), err)
	assert.Equal(t, codes.Canceled, status.Code(await(t, server.streamEnds)))

	requireStreamEcho(t, kept, 0, 10, 100_000, 300, 300, 300, 20_000)
	requireStreamEnd(t, kept)
}

func (n network) grpcRestart(t *testing.T) {
	l := n.listener(t)
	server := startGRPCServer(t, l)
	client := n.newGRPCClient(t, l.Addr(), insecure.NewCredentials())
	stream := client.openStream(bounded(t), t)

	stopped := inBackground(func() error { server.GracefulStop(); return server.served() })
	require.True(t, client.conn.WaitForStateChange(bounded(t), connectivity.Ready), "the client was not told to go away")
	requireStreamEcho(t, stream, 50_000)
	requireStreamEnd(t, stream)
	require.NoError(t, stopped())

	server = startGRPCServer(t, n.listenerAt(t, l.Addr().String()))
	client.requireUnaryEcho(t, 100, grpc.WaitForReady(true))

	stream = client.openStream(bounded(t), t)
	server.Stop()
	_, err := stream.Recv()
	assert.Equal(t, codes.Unavailable, status.Code(err), err)
}
