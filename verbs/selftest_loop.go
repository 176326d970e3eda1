package verbs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	selfTestDepth   = 8
	selfTestMessage = 64
	selfTestWrite   = 60 << 10 // many packets, and fewer pages than a stream pins
	// selfTestImmediate has four different bytes, which shows a wrong byte order.
	selfTestImmediate = 0xa1b2c3d4
)

// A loop is two queue pairs of one device that are connected to each other.
type loop struct {
	made             []io.Closer
	cq               *CQ
	sender, receiver *QP
	source, target   *MR

	sent     RequestID // how many requests have been verified
	payloads rand.ChaCha8
}

func (l *loop) build(ctx context.Context, d *Device) (err error) {
	l.payloads.Seed([32]byte{})
	pd, err := add(ctx, l, d.AllocPD)
	if err != nil {
		return err
	}
	for _, region := range []**MR{&l.source, &l.target} {
		if *region, err = add(ctx, l, func() (*MR, error) { return pd.Alloc(selfTestWrite, RemoteWrite) }); err != nil {
			return err
		}
	}
	// One batch is out at a time, however deep the queues turn out.
	if l.cq, err = add(ctx, l, func() (*CQ, error) { return d.CreateCQ(2 * selfTestDepth) }); err != nil {
		return err
	}
	config := QPConfig{
		SendCQ: l.cq, RecvCQ: l.cq, AcceptLessInline: true,
		Capacity: Capacity{SendDepth: selfTestDepth, RecvDepth: selfTestDepth, SendSegments: 1, RecvSegments: 1, Inline: selfTestMessage},
	}
	for _, qp := range []**QP{&l.sender, &l.receiver} {
		if *qp, err = add(ctx, l, func() (*QP, error) { return pd.CreateQP(config) }); err != nil {
			return err
		}
	}
	return nil
}

// add makes one of the loop's objects, unless ctx has ended. On a card that can take a second.
func add[T io.Closer](ctx context.Context, l *loop, create func() (T, error)) (object T, err error) {
	if ctx.Err() != nil {
		return object, context.Cause(ctx)
	}
	if object, err = create(); err == nil {
		l.made = append(l.made, object)
	}
	return object, err
}

func (l *loop) connect(ctx context.Context, route loopback) error {
	for _, ends := range [][2]*QP{{l.sender, l.receiver}, {l.receiver, l.sender}} {
		qp, peer := ends[0], ends[1]
		for _, step := range []func() error{
			func() error {
				return qp.Init(InitAttr{Port: route.path.Port, PKeyIndex: route.pkeyIndex, Access: RemoteWrite})
			},
			func() error {
				return qp.ReadyToReceive(RecvAttr{Path: route.path, MTU: route.mtu, PeerQP: peer.Number(), RNRTimer: 12})
			},
			func() error { return qp.ReadyToSend(SendAttr{AckTimeout: 16, Retries: 6, RNRRetries: 6}) }, // 2 s in all
		} {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := step(); err != nil {
				return deadEnd{err}
			}
		}
	}
	return nil
}

func (l *loop) close() (err error) {
	for _, object := range slices.Backward(l.made) {
		err = errors.Join(err, object.Close())
	}
	return err
}

// takeEvent waits before it polls, so it cannot pass without an event.
func (l *loop) takeEvent(ctx context.Context, patience time.Duration) error {
	if err := l.cq.Arm(); err != nil {
		return err
	}
	first := batch{op: OpSend, count: 1, length: selfTestMessage}
	if err := l.post(first); err != nil {
		return err
	}
	err := l.wait(ctx, patience)
	if err == nil {
		err = l.verify(ctx, first)
	}
	if _, failed := errors.AsType[failedRequest](err); failed || errors.Is(err, errSilent) {
		return deadEnd{err}
	}
	return err
}

// wrapRings sends lone requests and chains until each ring has wrapped. On a card each
// that has owner bits must also flip them and flip them back; and its send ring can be
// a few times longer than the depth that it grants, and its receive ring a page however
// shallow it is. A software device's rings are as long as it says, and each of its
// sends costs as much as dozens on a card.
func (l *loop) wrapRings(ctx context.Context, software bool) error {
	const receivesInAPage, most = 4096 / 16, 2048
	sends, receives := l.sender.capacity.SendDepth, l.receiver.capacity.RecvDepth
	total := min(most, max(8*sends, 2*receives, l.cq.Entries(), receivesInAPage))
	if software {
		total = 1 + max(sends, receives, l.cq.Entries()/2) // each send completes twice
	}
	for round := 0; int(l.sent) <= total; round++ {
		next := batch{op: []SendOp{OpSendImmediate, OpSend}[round%2], count: 1 + round%selfTestDepth, length: 1 + 7*round%selfTestMessage}
		if err := l.exchange(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

// A batch is count requests that move one piece each from source to target.
type batch struct {
	op            SendOp
	count, length int
}

func (l *loop) exchange(ctx context.Context, b batch) error {
	if err := l.post(b); err != nil {
		return err
	}
	return l.verify(ctx, b)
}

func (l *loop) post(b batch) error {
	source, target := l.source.Bytes()[:b.count*b.length], l.target.Bytes()
	_, _ = l.payloads.Read(source) // never fails
	for i, sent := range source {
		target[i] = ^sent // so that no byte is right by chance
	}
	sends, receives := make([]SendRequest, b.count), make([]RecvRequest, b.count)
	for i := range b.count {
		id, offset := l.sent+RequestID(i), i*b.length
		receives[i] = RecvRequest{ID: id, Segments: []Segment{l.target.Segment(offset, b.length)}}
		sends[i] = SendRequest{ID: id, Op: b.op, Flags: Signaled, Immediate: selfTestImmediate, Remote: l.target.Remote(offset)}
		if b.length <= l.sender.capacity.Inline {
			sends[i].Inline = source[offset:][:b.length]
		} else {
			sends[i].Segments = []Segment{l.source.Segment(offset, b.length)}
		}
	}
	if _, err := l.receiver.PostRecv(receives); err != nil {
		return err
	}
	_, err := l.sender.PostSend(sends)
	return err
}

type failedRequest Completion

func (e failedRequest) Error() string {
	return fmt.Sprintf("%v (vendor code %#x)", e.Status, e.VendorError)
}

// verify takes the completions of a batch, and compares its bytes.
func (l *loop) verify(ctx context.Context, b batch) error {
	sent := Completion{ID: l.sent, QP: l.sender.number, Kind: Sent}
	received := Completion{ID: l.sent, QP: l.receiver.number, Kind: Received, Length: uint32(b.length)}
	if b.op != OpSend {
		received.Immediate = selfTestImmediate
	}
	if b.op == OpWriteImmediate {
		sent.Kind, received.Kind = Written, ReceivedWrite
	}
	end := l.sent + RequestID(b.count)
	for sent.ID < end || received.ID < end {
		got, err := l.next(ctx)
		if err != nil {
			return err
		}
		if got.Status != Success {
			return failedRequest(got)
		}
		want, essentials := &sent, Completion{ID: got.ID, QP: got.QP, Kind: got.Kind}
		if got.QP == received.QP {
			want, essentials.Length = &received, got.Length
			if got.HasImmediate {
				essentials.Immediate = got.Immediate
			}
			if got.Kind == ReceivedEither {
				essentials.Kind = received.Kind
			}
		}
		if essentials != *want || want.ID == end {
			return fmt.Errorf("a wrong completion: %+v", got)
		}
		want.ID++
	}
	if size := b.count * b.length; !bytes.Equal(l.source.Bytes()[:size], l.target.Bytes()[:size]) {
		return errors.New("the bytes that arrived are not those that were sent")
	}
	l.sent = end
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
			err = l.wait(ctx, selfTestSilence)
		default:
			err = l.cq.Arm()
		}
		if err != nil {
			return Completion{}, err
		}
	}
	return Completion{}, context.Cause(ctx)
}

func (l *loop) wait(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent)
	defer cancel()
	err := l.cq.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
