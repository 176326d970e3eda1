package qpstream

import (
	"errors"
	"fmt"
)

// Callers can work in the ring and the window themselves. Only regions on the Go
// heap are lent, so a slice that is kept too long can never fault. And no loan is
// waited for: a stream that needs the memory moves to another region, and leaves
// the old one to the borrower. Where there is nothing to lend, a copy stands in.

// errBorrowed is what a read gives from within another's callback.
var errBorrowed = errors.New("the bytes to be read are lent to a ReadInPlace that has not returned")

// A Loan is memory that a caller may use with no lock held.
type Loan struct {
	Bytes []byte
}

// A StandIn is a loan, with memory for when there is nothing to lend.
type StandIn struct {
	Loan
	Copy []byte
}

// TakeStandIn returns one of at least size bytes that has served no other stream.
func (s *Stream) TakeStandIn(size int) *StandIn {
	for i := range s.standIns {
		if own := s.standIns[i].Swap(nil); own != nil && len(own.Copy) >= size {
			return own
		}
	}
	return &StandIn{Copy: make([]byte, size)}
}

// KeepStandIn saves one for the next call.
func (s *Stream) KeepStandIn(own *StandIn) {
	own.Loan = Loan{}
	_ = s.standIns[0].CompareAndSwap(nil, own) || s.standIns[1].CompareAndSwap(nil, own)
}

// A Borrower says what a read should do that finds the unread bytes lent.
type Borrower uint8

// The borrowers.
const (
	nobody Borrower = iota
	// Copier passes the bytes on, and a read waits its turn.
	Copier
	// Application could be that very reader, so a read fails.
	Application
)

// Reserve sets a loan to room for the next bytes to write: exactly as much as
// standIn has or, unless exact, more. Commit must follow a success.
func (s *Stream) Reserve(loan *Loan, standIn []byte, exact bool) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for {
		s.mu.Lock()
		err := s.whyNotWritable()
		s.writerWaiting = err == nil && !s.tryReserve(loan, standIn, exact)
		waiting := s.writerWaiting
		s.mu.Unlock()
		if !waiting {
			return err
		}
		s.await(&s.writer)
	}
}

func (s *Stream) tryReserve(loan *Loan, standIn []byte, exact bool) bool {
	s.out.wantLendable, loan.Bytes = true, standIn
	if !s.out.lendable || s.ringLoan != nil || s.silent {
		return true
	}
	room := s.ring.run(s.written, s.ring.chunk())
	if len(room) < len(standIn) {
		return true // a reader of datagrams would drop what does not fit
	}
	if exact {
		room = room[:len(standIn)]
	}
	if len(room) > s.ringFree() {
		return false
	}
	loan.Bytes, s.ringLoan = room[:len(room):len(room)], loan
	return true
}

// Commit ends a loan, and writes the first length bytes of it.
func (s *Stream) Commit(loan *Loan, length int) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	inRing := s.ringLoan == loan
	if inRing {
		s.ringLoan = nil
	}
	err := checkCount(length, loan)
	if err == nil && length > 0 {
		err = s.whyNotWritable()
	}
	switch {
	case err != nil || length == 0:
		s.mu.Unlock()
		return 0, err
	case !inRing || s.silent:
		s.mu.Unlock()
		return s.write(loan.Bytes[:length], false)
	}
	s.staged(length, length > smallWrite)
	s.growRing(0)
	s.pump()
	s.leaveStaged()
	s.mu.Unlock()
	return length, nil
}

func checkCount(count int, loan *Loan) error {
	if count < 0 || count > len(loan.Bytes) {
		return fmt.Errorf("a count of %d is outside the %d bytes that were lent", count, len(loan.Bytes))
	}
	return nil
}

// Peek waits as Read does, and sets a loan to the next unread bytes. Discard must
// follow a success.
func (s *Stream) Peek(loan *Loan, standIn []byte, borrower Borrower) error {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if err := s.awaitUnread(); err != nil {
		return err
	}
	defer s.mu.Unlock()
	s.in.wantLendable, s.borrower = true, borrower
	oldest := s.receiver.Oldest()
	switch {
	case s.backlog.length > 0:
		loan.Bytes = standIn[:s.backlog.peek(standIn)]
	case s.in.lendable && s.receiver.OldestIn(keyOf(s.in.region)):
		loan.Bytes, s.windowLent = oldest[:len(oldest):len(oldest)], true
	default:
		loan.Bytes = standIn[:copy(standIn, oldest)]
	}
	s.lent = len(loan.Bytes)
	return nil
}

// Discard ends a loan, and consumes the first count bytes of it.
func (s *Stream) Discard(loan *Loan, count int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.borrower, s.lent, s.windowLent = nobody, 0, false
	err := checkCount(count, loan)
	if err == nil {
		// Meanwhile they may have moved to the backlog, or been dropped by a close.
		s.discard(count)
		s.growWindow(count)
	}
	s.keepWindowOpen()
	s.pump()
	if s.readerWaiting {
		s.reader.Wake()
	}
	return err
}
