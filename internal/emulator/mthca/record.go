package mthca

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

// A mem-free context has a table of doorbell records, made of the process's pages.
const (
	tablePages    = 64
	tablePageSize = 4096
	recordSize    = 8
)

type recordType uint32

const (
	consumerRecord recordType = 1 + iota
	armRecord
	sendRecord
	receiveRecord
	sharedRecord
)

type tablePage struct {
	address uint64 // zero until it is first used
	// repeats says that it has the records that repeat a doorbell, which come before
	// all others in the table.
	repeats bool
}

type record struct {
	bytes []byte
	label uint32
}

// pinRecord does nothing for a Tavor.
func (x *context) pinRecord(memory emulator.Pinner, page, index []byte, kind recordType, owner uint32) (r record, err error) {
	if !x.memFree {
		return r, nil
	}
	offset := uint64(host.Uint32(index)) * recordSize
	at, wanted := int(offset/tablePageSize), tablePage{host.Uint64(page), kind == armRecord || kind == sendRecord}
	if at >= tablePages || wanted.address%tablePageSize != 0 {
		return r, syscall.EINVAL
	}
	for i, other := range x.table {
		if other.address != 0 && (i == at && other != wanted || other.repeats != wanted.repeats && other.repeats != (i < at)) {
			return r, syscall.EINVAL
		}
	}
	if r.bytes, err = memory.PinRecord(wanted.address+offset%tablePageSize, recordSize); err == nil {
		x.table[at], r.label = wanted, owner<<8|uint32(kind)<<5
	}
	return r, err
}

// count is zero in a record that software has not labelled as the queue's.
func (r record) count() uint32 {
	if load(r.bytes[4:]) != r.label {
		return 0
	}
	return load(r.bytes)
}
