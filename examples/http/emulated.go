package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/rconntest"
)

func runEmulated(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "\nThe same on emulated adapters, inside this process. The times are the emulator's, not a card's.")
	for _, adapter := range []rconntest.Adapter{rconntest.MLX4, rconntest.QLNXR} {
		fabric := rconntest.NewFabric()
		err := runOnFabric(ctx, out, fabric, adapter)
		if err = errors.Join(err, fabric.Close()); err != nil {
			return fmt.Errorf("emulated %s: %w", adapter, err)
		}
	}
	return nil
}

func runOnFabric(ctx context.Context, out io.Writer, fabric *rconntest.Fabric, adapter rconntest.Adapter) error {
	server, err := fabric.AddHost(adapter, netip.MustParseAddr("192.0.2.1"))
	if err != nil {
		return err
	}
	client, err := fabric.AddHost(adapter, netip.MustParseAddr("192.0.2.2"))
	if err != nil {
		return err
	}
	l, err := server.Listen("tcp", "192.0.2.1:80")
	if err != nil {
		return err
	}
	fmt.Fprintln(out)
	return whileServing(ctx, l, func() error {
		transport := &http.Transport{DialContext: client.DialContext}
		return runRounds(ctx, out, transport, l.Addr().String(), fmt.Sprintf(" (emulated %s)", adapter))
	})
}
