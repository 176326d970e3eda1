package emulator

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A cmFile is an open rdma_cm device.
type cmFile struct {
	host     *Host
	events   []cmEvent
	readable chan struct{} // closed with the file
	closed   bool
}

// A cmEvent belongs to the id that it is reported to: a request, to the listener.
type cmEvent struct {
	owner *cmID
	uverbs.CMEvent
}

// OpenCM implements uverbs.Kernel.
func (h *Host) OpenCM() (uverbs.CMFile, error) {
	return &cmFile{host: h, readable: make(chan struct{}, 1)}, nil
}

func (f *cmFile) add(event cmEvent) {
	f.events = append(f.events, event)
	f.wake()
}

func (f *cmFile) wake() {
	select {
	case f.readable <- struct{}{}:
	default:
	}
}

// withdraw takes out an id's unread events.
func (f *cmFile) withdraw(id *cmID) (unread []cmEvent) {
	f.events = slices.DeleteFunc(f.events, func(event cmEvent) bool {
		if event.owner == id {
			unread = append(unread, event)
		}
		return event.owner == id
	})
	return unread
}

func (f *cmFile) Watch(readable func()) {
	for range f.readable {
		readable()
	}
}

func (f *cmFile) Migrate(number uverbs.CMID, from uverbs.CMFile) error {
	f.host.fabric.mu.Lock()
	defer f.host.fabric.mu.Unlock()
	id := f.host.ids.entries[uint32(number)]
	switch {
	case f.closed:
		return os.ErrClosed
	case id == nil || uverbs.CMFile(id.file) != from:
		return syscall.ENOENT
	}
	for _, event := range id.file.withdraw(id) {
		f.add(event)
	}
	id.file = f
	return nil
}

func (f *cmFile) Close() error {
	f.host.fabric.mu.Lock()
	defer f.host.fabric.mu.Unlock()
	if f.closed {
		return os.ErrClosed
	}
	for _, id := range f.host.ids.entries {
		if id.file == f {
			id.destroy()
		}
	}
	f.closed = true
	close(f.readable)
	return nil
}

func (f *cmFile) Command(cmd uverbs.CMCommand, request, indirect []byte) error {
	if err := f.host.cmInterceptor.run(cmd); err != nil {
		return err
	}
	f.host.fabric.mu.Lock()
	defer f.host.fabric.mu.Unlock()
	switch {
	case f.closed:
		return os.ErrClosed
	case f.host.cmRefusals[cmd] != nil:
		return f.host.cmRefusals[cmd]
	case cmd == uverbs.CMGetEvent:
		return f.nextEvent(indirect)
	case f.host.dead && cmd != uverbs.CMDestroyID:
		return syscall.ENODEV
	case cmd == uverbs.CMCreateID:
		return serve(request, indirect, func(r *uverbs.CMCreateIDRequest) (uverbs.CMID, error) {
			if r.PS != uverbs.CMPortSpaceTCP {
				return 0, syscall.EINVAL
			}
			id, err := f.host.newID(f, r.UID)
			if err != nil {
				return 0, err
			}
			return id.number, nil
		})
	}
	return f.commandOnID(cmd, request, indirect)
}

func (f *cmFile) nextEvent(response []byte) error {
	if len(f.events) == 0 || f.host.stopped {
		return syscall.EAGAIN
	}
	event := f.events[0]
	f.events = slices.Delete(f.events, 0, 1)
	if event.Event == uverbs.CMConnectRequest {
		event.owner.backlog++
	}
	copy(response, uverbs.Bytes(&event.CMEvent))
	return nil
}

func (f *cmFile) commandOnID(cmd uverbs.CMCommand, request, indirect []byte) error {
	switch cmd {
	case uverbs.CMDestroyID:
		r := decode[uverbs.CMDestroyIDRequest](request)
		return f.on(r.ID, func(id *cmID) error { id.destroy(); return nil })
	case uverbs.CMSetOption:
		r := decode[uverbs.CMSetOptionRequest](request)
		return f.on(r.ID, func(id *cmID) error {
			switch {
			case r.Level == 0 && r.Optname == uverbs.CMOptionAFOnly:
				id.ownFamilyOnly = *decode[int32](indirect) != 0
			case r.Level == 0 && r.Optname == uverbs.CMOptionTOS:
				id.typeOfService = *decode[uint8](indirect)
			case r.Level == 0 && r.Optname == uverbs.CMOptionAckTimeout && len(indirect) == 1:
				id.ackTimeout = indirect[0]
			default:
				return syscall.ENOSYS
			}
			return nil
		})
	case uverbs.CMBind:
		r := decode[uverbs.CMBindRequest](request)
		return f.on(r.ID, func(id *cmID) error { return id.bind(readAddress(&r.Addr, r.AddrSize)) })
	case uverbs.CMListen:
		r := decode[uverbs.CMListenRequest](request)
		return f.on(r.ID, func(id *cmID) error { return id.listen(r.Backlog) })
	case uverbs.CMResolveAddr:
		r := decode[uverbs.CMResolveAddrRequest](request)
		return f.on(r.ID, func(id *cmID) error {
			return id.resolveAddr(readAddress(&r.SrcAddr, r.SrcSize), readAddress(&r.DstAddr, r.DstSize))
		})
	case uverbs.CMResolveRoute:
		return f.on(decode[uverbs.CMResolveRouteRequest](request).ID, (*cmID).resolveRoute)
	case uverbs.CMQuery:
		return f.on(decode[uverbs.CMQueryRequest](request).ID, func(id *cmID) error {
			copy(indirect, uverbs.Bytes(&uverbs.CMQueryAddrResponse{
				SrcAddr: writeAddress(id.local), DstAddr: writeAddress(id.remote), IbdevIndex: id.device.info.Index,
			}))
			return nil
		})
	case uverbs.CMInitQPAttr:
		r := decode[uverbs.CMInitQPAttrRequest](request)
		return f.on(r.ID, func(id *cmID) error {
			attr, err := id.qpAttr(uverbs.QPState(r.QPState))
			copy(indirect, uverbs.Bytes(&attr))
			return err
		})
	case uverbs.CMConnect:
		r := decode[uverbs.CMConnectParams](request)
		return f.on(r.ID, func(id *cmID) error { return id.connect(r.ConnParam) })
	case uverbs.CMAccept:
		r := decode[uverbs.CMAcceptRequest](request)
		return f.on(r.ID, func(id *cmID) error { return id.accept(r.UID, r.ConnParam) })
	case uverbs.CMReject:
		r := decode[uverbs.CMRejectRequest](request)
		return f.on(r.ID, func(id *cmID) error {
			return id.reject(uverbs.CMConnParam{PrivateData: r.PrivateData, PrivateDataLen: r.PrivateDataLen})
		})
	case uverbs.CMDisconnect:
		return f.on(decode[uverbs.CMDisconnectRequest](request).ID, (*cmID).disconnect)
	}
	return syscall.ENOSYS
}

func (f *cmFile) on(number uverbs.CMID, do func(*cmID) error) error {
	id := f.host.ids.entries[uint32(number)]
	if id == nil || id.file != f {
		return syscall.ENOENT
	}
	return do(id)
}

// Linux's sockaddr_in and sockaddr_in6, whatever system this runs on.
var sockaddrLayouts = []struct{ family, size, ipAt, ipSize uint16 }{{2, 16, 4, 4}, {10, 28, 8, 16}}

// readAddress returns the zero value unless the size is exactly the family's.
func readAddress(raw *uverbs.Sockaddr, size uint16) netip.AddrPort {
	for _, layout := range sockaddrLayouts {
		if layout.family == binary.NativeEndian.Uint16(raw[:]) && layout.size == size {
			ip, _ := netip.AddrFromSlice(raw[layout.ipAt:][:layout.ipSize])
			return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(raw[2:]))
		}
	}
	return netip.AddrPort{}
}

func writeAddress(address netip.AddrPort) (raw uverbs.Sockaddr) {
	ip := address.Addr().AsSlice()
	for _, layout := range sockaddrLayouts {
		if int(layout.ipSize) == len(ip) {
			binary.NativeEndian.PutUint16(raw[:], layout.family)
			binary.BigEndian.PutUint16(raw[2:], address.Port())
			copy(raw[layout.ipAt:], ip)
		}
	}
	return raw
}
