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
	err = c.doDirectly(ctx, func() error {
		number, err := create(c.command, name)
		if err == nil {
			created = c.register(name, number)
		}
		return err
	})
	for try := 0; try < maxCredentialChanges && errors.Is(err, syscall.EACCES); try++ {
		created, err = c.createOnTempFile(ctx, name)
	}
	return created, err
}

// createOnTempFile is for a caller whose credentials are not the channel's.
func (c *channel) createOnTempFile(ctx context.Context, name uid) (created *id, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	temp, err := c.kernel.OpenCM()
	if err != nil {
		return nil, err
	}
	number, err := create(temp.Command, name)
	if err == nil {
		err = c.do(ctx, func() error {
			created = c.register(name, number)
			c.migrateFrom(number, temp)
			return nil
		})
	}
	if err != nil {
		return nil, errors.Join(err, temp.Close())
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
