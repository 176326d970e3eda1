package verbs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const (
	// selfTestLimit is far beyond what a working device needs on a busy host.
	selfTestLimit = 5 * time.Second

	selfTestDepth   = 8
	selfTestMessage = 64
	selfTestWrite   = 60 << 10 // many packets, and fewer pages than a stream pins
	// maxSelfTestLap bounds the test on a device that grants huge queues.
	maxSelfTestLap = 1 << 10
)

// SelfTest checks that the device and its back end move bytes correctly. Two
// queue pairs on its first active port take a completion event, send inline
// until every ring has wrapped, and write a large buffer. That takes 5 s at most.
//
// A device that fails gives ErrSelfTest. Other errors, such as ErrMemlock,
// ErrNoPort and that of ctx, say that the test could not be run. iWARP connects
// only through a connection manager, and gives ErrNotOffered.
func (d *Device) SelfTest(ctx context.Context) error {
	bounded, cancel := context.WithTimeoutCause(ctx, selfTestLimit, fmt.Errorf("nothing came within %v", selfTestLimit))
	defer cancel()
	err := d.users.during(func() error { return d.selfTest(bounded) })
	if err == nil {
		return nil
	}
	for _, notRun := range []error{ErrClosed, ErrMemlock, ErrNoPort, errIWARP, context.Cause(ctx)} {
		if errors.Is(err, notRun) {
			return fmt.Errorf("device %s: %w", d.info.Name, err)
		}
	}
	return fmt.Errorf("%w on %s: %w", ErrSelfTest, d.info.Name, err)
}

var errIWARP = fmt.Errorf("%w: a loopback test on iWARP", ErrNotOffered)

func (d *Device) selfTest(ctx context.Context) (err error) {
	if d.info.IWARP {
		return errIWARP
	}
	path, mtu, err := d.loopbackPath()
	if err != nil {
		return err
	}
	var l loop
	defer func() { err = errors.Join(err, l.close()) }()
	if err := l.build(d); err != nil {
		return err
	}
	if err := errors.Join(connectLoop(l.sender, l.receiver, path, mtu), connectLoop(l.receiver, l.sender, path, mtu)); err != nil {
		return err
	}
	if err := l.takeEvent(ctx); err != nil {
		return fmt.Errorf("waiting for a completion event: %w", err)
	}
	if err := l.wrapRings(ctx); err != nil {
		return fmt.Errorf("send %d: %w", l.sequence, err)
	}
	if err := l.writeLarge(ctx); err != nil {
		return fmt.Errorf("a write of %d bytes: %w", selfTestWrite, err)
	}
	return nil
}

// loopbackPath leads from the first active port that has an address to itself.
func (d *Device) loopbackPath() (Path, MTU, error) {
	for number := range d.limits.Ports {
		port := Port(number + 1)
		info, err := d.QueryPort(port)
		if err != nil {
			return Path{}, 0, err
		}
		if !info.Active {
			continue
		}
		if !info.Ethernet {
			return Path{Port: port, DestLID: info.LID}, info.MTU, nil
		}
		entries, err := d.GIDs(port)
		if err != nil {
			return Path{}, 0, err
		}
		if len(entries) > 0 {
			best := slices.MaxFunc(entries, func(a, b GIDEntry) int { return a.fitness() - b.fitness() })
			return Path{Port: port, Global: true, DestGID: best.GID, SourceGIDIndex: best.Index, HopLimit: 1}, info.MTU, nil
		}
	}
	return Path{}, 0, ErrNoPort
}

// fitness prefers the addresses that connections use. The link-local one comes
// from the MAC address, and the interface need not have it.
func (e GIDEntry) fitness() (score int) {
	address := netip.AddrFrom16(e.GID)
	for _, merit := range []bool{!address.IsLinkLocalUnicast(), e.RoCEv2, address.Is4In6()} {
		if score *= 2; merit {
			score++
		}
	}
	return score
}

// A loop is two queue pairs of one device that are connected to each other.
type loop struct {
	made             []io.Closer
	cq               *CQ
	sender, receiver *QP
	source, target   *MR

	sequence RequestID
	payloads rand.ChaCha8
}

func (l *loop) build(d *Device) error {
	pd, err := d.AllocPD()
	if err != nil {
		return err
	}
	l.made = append(l.made, pd)
	for _, region := range []**MR{&l.source, &l.target} {
		if *region, err = pd.Alloc(selfTestWrite, RemoteWrite); err != nil {
			return err
		}
		l.made = append(l.made, *region)
	}
	// Two requests are out at a time, however deep the queues turn out.
	if l.cq, err = d.CreateCQ(selfTestDepth); err != nil {
		return err
	}
	l.made = append(l.made, l.cq)
	for _, qp := range []**QP{&l.sender, &l.receiver} {
		*qp, err = pd.CreateQP(QPConfig{
			SendCQ: l.cq, RecvCQ: l.cq, AcceptLessInline: true,
			Capacity: Capacity{
				SendDepth: selfTestDepth, RecvDepth: selfTestDepth, SendSegments: 1, RecvSegments: 1, Inline: selfTestMessage,
			},
		})
		if err != nil {
			return err
		}
		l.made = append(l.made, *qp)
	}
	l.payloads.Seed([32]byte{})
	return nil
}

func connectLoop(qp, peer *QP, path Path, mtu MTU) error {
	if err := qp.Init(InitAttr{Port: path.Port, Access: RemoteWrite}); err != nil {
		return err
	}
	if err := qp.ReadyToReceive(RecvAttr{Path: path, MTU: mtu, PeerQP: peer.Number(), RNRTimer: 12}); err != nil {
		return err
	}
	return qp.ReadyToSend(SendAttr{AckTimeout: 17, Retries: 6, RNRRetries: 6}) // half a second a try
}

func (l *loop) close() (err error) {
	for _, object := range slices.Backward(l.made) {
		err = errors.Join(err, object.Close())
	}
	return err
}

// takeEvent waits before it polls, so it cannot pass without an event.
func (l *loop) takeEvent(ctx context.Context) error {
	if err := l.cq.Arm(); err != nil {
		return err
	}
	if err := l.post(OpSend, selfTestMessage); err != nil {
		return err
	}
	if err := l.wait(ctx); err != nil {
		return err
	}
	return l.verify(ctx, Sent, Received, selfTestMessage)
}

// wrapRings goes more than twice round each ring, so that owner bits flip and
// flip back. A ring can be a few times longer than the depth that it grants, and
// is never shorter than a page.
func (l *loop) wrapRings(ctx context.Context) error {
	const entriesInAPage = 4096 / 16
	lap := max(4*l.sender.capacity.SendDepth, l.receiver.capacity.RecvDepth, l.cq.Entries(), entriesInAPage)
	for i := range 2*min(lap, maxSelfTestLap) + 1 {
		length := 1 + i%selfTestMessage
		if err := l.post(OpSend, length); err != nil {
			return err
		}
		if err := l.verify(ctx, Sent, Received, length); err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) writeLarge(ctx context.Context) error {
	if err := l.post(OpWriteImmediate, selfTestWrite); err != nil {
		return err
	}
	return l.verify(ctx, Written, ReceivedWrite, selfTestWrite)
}

// post moves fresh bytes from the start of source to the start of target.
func (l *loop) post(op SendOp, length int) error {
	l.sequence++
	payload := l.source.Bytes()[:length]
	_, _ = l.payloads.Read(payload) // never fails
	for i, b := range payload {
		l.target.Bytes()[i] = ^b // so that no byte is right by chance
	}
	request := SendRequest{ID: l.sequence, Op: op, Flags: Signaled, Immediate: l.immediate(), Remote: l.target.Remote(0)}
	if length <= l.sender.capacity.Inline {
		request.Inline = payload
	} else {
		request.Segments = []Segment{l.source.Segment(0, length)}
	}
	if _, err := l.receiver.PostRecv([]RecvRequest{{ID: l.sequence, Segments: []Segment{l.target.Segment(0, selfTestMessage)}}}); err != nil {
		return err
	}
	_, err := l.sender.PostSend([]SendRequest{request})
	return err
}

// immediate has four different bytes, which shows a wrong byte order.
func (l *loop) immediate() uint32 { return 0xa1b2c300 | uint32(l.sequence&0x7f) }

// verify takes the two completions of the last post, and compares the bytes.
func (l *loop) verify(ctx context.Context, sent, received Kind, length int) error {
	want := map[QPNumber]Kind{l.sender.number: sent, l.receiver.number: received}
	for len(want) > 0 {
		c, err := l.next(ctx)
		if err != nil {
			return err
		}
		kind, expected := want[c.QP]
		switch {
		case c.Status != Success:
			return fmt.Errorf("%v (vendor code %#x)", c.Status, c.VendorError)
		case !expected || c.ID != l.sequence || c.Kind != kind,
			kind == received && int(c.Length) != length,
			kind == ReceivedWrite && (!c.HasImmediate || c.Immediate != l.immediate()):
			return fmt.Errorf("a wrong completion: %+v", c)
		}
		delete(want, c.QP)
	}
	if !bytes.Equal(l.source.Bytes()[:length], l.target.Bytes()[:length]) {
		return errors.New("the bytes that arrived are not those that were sent")
	}
	return nil
}

func (l *loop) next(ctx context.Context) (Completion, error) {
	var one [1]Completion
	for armed := false; ctx.Err() == nil; armed = !armed {
		count, err := l.cq.Poll(one[:])
		switch {
		case count > 0 || err != nil:
			return one[0], err
		case armed:
			err = l.wait(ctx)
		default:
			err = l.cq.Arm()
		}
		if err != nil {
			return Completion{}, err
		}
	}
	return Completion{}, context.Cause(ctx)
}

func (l *loop) wait(ctx context.Context) error {
	err := l.cq.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
