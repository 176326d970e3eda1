package qpstream

import (
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A registrar registers a stream's memory, and deregisters it. Those are kernel commands,
// which take a card from a millisecond to over a second. So the data path only asks for
// them, and goes on with the memory that it has. A goroutine runs them, and lasts as long
// as there are any. Map, Unmap and Close run their own, since they promise the result.
type registrar struct {
	qp       QP
	socket   *socket.Socket
	onGrowth func()

	// commandMu is held across the commands. It comes before the socket's lock, and the
	// data path never takes it.
	commandMu sync.Mutex

	// The socket's lock guards these.
	requests []*tuner
	unused   []Memory // to be freed, the oldest first
	running  bool     // the goroutine has been started
}

func (r *registrar) request(t *tuner) {
	if !slices.Contains(r.requests, t) {
		r.requests = append(r.requests, t)
	}
	r.start()
}

func (r *registrar) freeLater(region Memory) {
	r.unused = append(r.unused, region)
	r.start()
}

func (r *registrar) start() {
	if !r.running {
		r.running = true
		go r.run()
	}
}

func (r *registrar) run() {
	r.lock()
	defer r.unlock()
	// Freeing comes first, since it may make room.
	for r.freeUnused(); len(r.requests) > 0; r.freeUnused() {
		next := r.requests[0]
		if r.requests = slices.Delete(r.requests, 0, 1); next.register(r) {
			r.onGrowth()
		}
	}
	r.running = false
}

// lock takes both locks.
func (r *registrar) lock() {
	r.commandMu.Lock()
	r.socket.Lock()
}

func (r *registrar) unlock() {
	r.socket.Unlock()
	r.commandMu.Unlock()
}

// command is for a holder of both locks, and lets go of the socket's while it runs.
func (r *registrar) command(run func()) {
	r.socket.Unlock()
	defer r.socket.Lock()
	run()
}

// flush returns when all unused memory is freed. Its caller holds no lock.
func (r *registrar) flush() {
	r.lock()
	defer r.unlock()
	r.freeUnused()
}

// freeUnused needs both locks.
func (r *registrar) freeUnused() {
	for len(r.unused) > 0 {
		oldest := r.unused[0]
		var err error
		r.command(func() { err = r.qp.Free(oldest) })
		if r.unused = slices.Delete(r.unused, 0, 1); err != nil {
			// Its key may still work, so the peer is shut out before Unmap can return.
			r.socket.Stop(localFailure(err))
			r.command(func() { _ = r.qp.Fail() })
		}
	}
}

func (r *registrar) registered() (total int) {
	for _, region := range r.unused {
		total += len(region.Bytes())
	}
	return total
}
