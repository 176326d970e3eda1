package cm

import (
	"context"
	"errors"
	"runtime"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// createID runs the command on the caller's thread, because an id belongs to the
// network namespace of the thread that made it, as a socket does.
func (c *channel) createID(ctx context.Context) (created *id, err error) {
	name := c.newUID()
	err = c.visit(ctx, func() error {
		number, err := create(c.command, name)
		if err == nil {
			created = c.register(name, number)
		}
		return err
	})
	for try := 0; try < maxCredentialChanges && errors.Is(err, syscall.EACCES); try++ {
		created, err = c.createOnSpare(ctx, name)
	}
	return created, err
}

// createOnSpare is for a caller whose credentials are not the channel's.
func (c *channel) createOnSpare(ctx context.Context, name uid) (created *id, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	spare, err := c.kernel.OpenCM()
	if err != nil {
		return nil, err
	}
	number, err := create(spare.Command, name)
	if err == nil {
		err = c.do(ctx, func() error {
			created = c.register(name, number)
			c.takeOver(number, spare)
			return nil
		})
	}
	if err != nil {
		return nil, errors.Join(err, spare.Close())
	}
	return created, nil
}

func create(command func(cmd uverbs.CMCommand, request, indirect []byte) error, name uid) (number uverbs.CMID, err error) {
	request := uverbs.CMCreateIDRequest{UID: uint64(name), PS: uverbs.CMPortSpaceTCP, QPType: uverbs.QPTypeRC}
	if err := command(uverbs.CMCreateID, uverbs.Bytes(&request), uverbs.Bytes(&number)); err != nil {
		return 0, &commandError{"create id", err}
	}
	return number, nil
}
