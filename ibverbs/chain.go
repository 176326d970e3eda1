//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// chainLength is the most requests that one call of the provider posts.
const chainLength = 32

// A chain is where the requests of one post are written for the provider. Its slices are
// C's memory.
type chain[WR ibvSendWR | ibvRecvWR] struct {
	post     call
	requests []WR
	segments []ibvSGE
	stride   int       // segments for each request
	bad      []uintptr // one: the request at which the provider stopped
}

func (c *chain[WR]) alloc(lib *library, post call, segments uint32) error {
	var errs [3]error
	c.post, c.stride = post, int(max(segments, 1))
	c.requests, errs[0] = calloc[WR](lib, chainLength)
	c.segments, errs[1] = calloc[ibvSGE](lib, chainLength*c.stride)
	c.bad, errs[2] = calloc[uintptr](lib, 1)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	c.post.args[1], c.post.args[2] = addressOf(&c.requests[0]), addressOf(&c.bad[0])
	return nil
}

func (c *chain[WR]) free(lib *library) {
	free(lib, c.requests)
	free(lib, c.segments)
	free(lib, c.bad)
}

// emptyList is for the segments of request i. It clears the first, which irdma's provider
// posts, and cxgb4's reads, even if there is none.
func (c *chain[WR]) emptyList(i int) []ibvSGE {
	list := c.segments[i*c.stride:][:c.stride]
	list[0] = ibvSGE{}
	return list
}

func sgeOf(s driver.Segment) ibvSGE { return ibvSGE{Addr: s.Address, Length: s.Length, Lkey: s.Key} }

// run posts the first count requests. If only the doorbell fails, all count as posted.
func (c *chain[WR]) run(count int) (posted int, err error) {
	c.bad[0] = addressOf(&c.requests[0]) // some providers leave it alone if they refuse them all
	result := c.post.run()
	if result == 0 {
		return count, nil
	}
	return c.refusal(count, result)
}

func (c *chain[WR]) refusal(count int, result int32) (posted int, err error) {
	for posted < count && addressOf(&c.requests[posted]) != c.bad[0] {
		posted++
	}
	switch err = failure("the post", result, 0); {
	case errors.Is(err, syscall.ENOMEM):
		err = driver.ErrQueueFull
	case errors.Is(err, syscall.EINVAL):
		err = fmt.Errorf("%w: %w", driver.ErrInvalid, err)
	}
	return posted, err
}
