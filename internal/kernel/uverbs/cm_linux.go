//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

type cmFile struct {
	*os.File
	raw syscall.RawConn
}

func (system) OpenCM() (CMFile, error) {
	fd, path, err := openNode("rdma_cm", unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &cmFile{File: file, raw: raw}, nil
}

func (f *cmFile) Command(cmd CMCommand, request, indirect []byte) error {
	header := Bytes(&cmHeader{Cmd: cmd, In: uint16(len(request)), Out: uint16(len(indirect))})
	message := slices.Concat(header, request)
	if len(indirect) > 0 {
		var pinner runtime.Pinner
		defer pinner.Unpin()
		pinner.Pin(&indirect[0])

		addressField := message[len(header):]
		if cmd == CMCreateID {
			addressField = addressField[8:] // every other request starts with it
		}
		binary.NativeEndian.PutUint64(addressField, Address(indirect))
	}
	// Not File.Write: on EAGAIN it would wait for a writability that never comes.
	return f.withFD(func(fd int) error {
		for {
			if _, err := unix.Write(fd, message); err != unix.EINTR {
				return err
			}
		}
	})
}

func (f *cmFile) Migrate(id CMID, from CMFile) error {
	source, ok := from.(*cmFile)
	if !ok {
		return unix.EXDEV
	}
	return source.withFD(func(fd int) error {
		var eventsReported uint32
		return f.Command(cmMigrateID, Bytes(&cmMigrateIDRequest{ID: id, FD: uint32(fd)}), Bytes(&eventsReported))
	})
}

func (f *cmFile) withFD(use func(fd int) error) (err error) {
	if closed := f.raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return os.ErrClosed
	}
	return err
}

func (f *cmFile) Watch(readable func()) {
	// The callback is never done, so Read ends only when the file is closed.
	_ = f.raw.Read(func(uintptr) (done bool) {
		readable()
		return false
	})
}
