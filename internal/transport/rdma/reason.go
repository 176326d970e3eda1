package rdma

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// reasonFor says what an error of this package means to a user.
func reasonFor(err error) *fallback.Reason {
	if reason, ok := errors.AsType[*fallback.Reason](err); ok {
		return reason
	}
	reason := &fallback.Reason{Cause: causeOf(err), Err: err}
	if err == verbs.ErrNoDevice || err == cm.ErrLoopback { //nolint:errorlint // bare, these add no detail
		reason.Err = nil
	} else if text := withoutCause.Replace(err.Error()); text != err.Error() {
		reason.Err = detail{text, err}
	}
	return reason
}

// A detail is an error whose text leaves out what a Reason's cause has said already.
type detail struct {
	text string
	err  error
}

func (d detail) Error() string { return d.text }
func (d detail) Unwrap() error { return d.err }

var withoutCause = strings.NewReplacer(
	verbs.ErrSelfTest.Error()+" on ", "",
	verbs.ErrNoDevice.Error()+" for ", "none for ",
	verbs.ErrMemlock.Error()+": ", "",
	cm.ErrNoRoute.Error()+": ", "",
	cm.ErrNoRoute.Error()+" for ", "none for ",
	cm.ErrUnreachable.Error(), syscall.ETIMEDOUT.Error(),
	cm.ErrLowPort.Error(), syscall.EACCES.Error(),
	(&cm.RejectedError{Reason: cm.NoListener}).Error(), "nobody listens there",
	"\n", "; ", // between the errors of several devices
)

func causeOf(err error) fallback.Cause {
	if rejected, ok := errors.AsType[*cm.RejectedError](err); ok {
		switch rsocket.ParseRefusal(rejected.PrivateData) {
		case rsocket.RefusedMemlock:
			return fallback.PeerMemlock
		case rsocket.RefusedProtocol:
			return fallback.PeerProtocol
		default:
			return fallback.PeerRefused
		}
	}
	if errors.As(err, new(*control.DialError)) {
		return fallback.NoTCP
	}
	for _, rule := range []struct {
		err   error
		cause fallback.Cause
	}{
		{errUnproven, fallback.PeerUnproven},
		{errCannotProve, fallback.PeerUnproven},
		{control.ErrUnseen, fallback.TCPElsewhere},
		{errBubble, fallback.Unsupported},
		{verbs.ErrUnsupported, fallback.Unsupported},
		{verbs.ErrSelfTest, fallback.SelfTest}, // before whatever it wraps
		{verbs.ErrNoDevice, fallback.NoDevice},
		{verbs.ErrNoBackend, fallback.NoBackend},
		{verbs.ErrNoLibrary, fallback.NoLibibverbs},
		{verbs.ErrOldLibrary, fallback.NoLibibverbs},
		{verbs.ErrNoProvider, fallback.NoProvider},
		{verbs.ErrProvider, fallback.ProviderFailed},
		{verbs.ErrNotOffered, fallback.NoBackend},
		{verbs.ErrNoPort, fallback.NoRoute},
		{verbs.ErrMemlock, fallback.Memlock}, // before ErrPermission, which it can match too
		{cm.ErrLowPort, fallback.LowPort},    // likewise
		{cm.ErrDeviceRemoved, fallback.NoDevice},
		{cm.ErrAddressMoved, fallback.NoRoute},
		{cm.ErrLoopback, fallback.Loopback},
		{cm.ErrNoRoute, fallback.NoRoute},
		{cm.ErrUnreachable, fallback.PeerSilent},
		{cm.ErrGarbledReply, fallback.PeerProtocol},
		{syscall.EPROTO, fallback.PeerProtocol},
		{fs.ErrPermission, fallback.NoAccess},
		{fs.ErrNotExist, fallback.NoAccess},
		{syscall.ECONNREFUSED, fallback.PeerRefused},
		{syscall.ETIMEDOUT, fallback.PeerSilent},
	} {
		if errors.Is(err, rule.err) {
			return rule.cause
		}
	}
	return fallback.Failed
}

// refusalFor is what a listener tells a peer whose request failed with err.
func refusalFor(err error) rsocket.Refusal {
	switch causeOf(err) {
	case fallback.Memlock:
		return rsocket.RefusedMemlock
	case fallback.PeerProtocol:
		return rsocket.RefusedProtocol
	case fallback.PeerUnproven:
		return rsocket.RefusedUnproven
	default:
		return rsocket.RefusedDevice
	}
}
