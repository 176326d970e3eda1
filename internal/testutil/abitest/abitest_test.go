package abitest

import (
	"structs"
	"testing"

	"github.com/stretchr/testify/assert"
)

type (
	rightSGE struct {
		_      structs.HostLayout
		Addr   uint64
		Length uint32
		Key    uint32 `c:"lkey"`
	}
	swappedSGE struct {
		Addr         uint64
		Lkey, Length uint32
	}
	narrowSGE struct {
		Addr   uint64
		Length uint16
		Lkey   uint32
	}
	shortSGE struct{ Addr uint64 }
)

func TestComparisonCatchesMistakes(t *testing.T) {
	const header, sge = "rdma/ib_user_verbs.h", "ib_uverbs_sge"
	complaints := func(s Struct) string {
		return ABI{Headers: []string{header}, Structs: []Struct{s}}.complaints(t)
	}
	assert.Empty(t, complaints(Is[rightSGE](sge)))
	assert.Contains(t, complaints(Is[swappedSGE](sge)), "Go has offsetof(struct ib_uverbs_sge, lkey) = 8")
	assert.Contains(t, complaints(Is[narrowSGE](sge)), "->length) = 2")
	assert.Contains(t, complaints(Is[shortSGE](sge)), "Go has sizeof(struct ib_uverbs_sge) = 8")

	wrongValue := ABI{Headers: []string{header}, Constants: map[string]uint64{"IB_USER_VERBS_CMD_REG_MR": 8}}
	assert.Contains(t, wrongValue.complaints(t), "Go has IB_USER_VERBS_CMD_REG_MR = 8")
}

func TestKernelStructsAreFoundInTheSource(t *testing.T) {
	assert.Equal(t, []string{"rightSGE"}, hostLayoutStructs(t))
}
