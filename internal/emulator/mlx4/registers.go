package mlx4

const (
	sendDoorbell = 0x14
	cqDoorbell   = 0x20
)

// storeDoorbell takes a store to the doorbell page. Like a card, it ignores one
// that is not of a register's width, or that names no queue of this context.
func (x *context) storeDoorbell(offset int, stored []byte) {
	switch {
	case offset == sendDoorbell && len(stored) == 4 && stored[3] == 0:
		if q := x.qps[card.Uint32(stored)>>8]; q != nil {
			q.doorbell()
		}
	case offset == cqDoorbell && len(stored) == 8:
		command := card.Uint32(stored)
		if c := x.cqs[command&mask24]; c != nil {
			c.arm(command&^mask24, card.Uint32(stored[4:]))
		}
	}
}

// storeBlueFlame takes a burst, which names its queue pair in bytes 4 to 6.
func (x *context) storeBlueFlame(offset int, stored []byte) {
	if len(stored) < lineSize {
		return
	}
	buffer := x.blueFlameSize / 2
	inBuffer := offset == x.blueFlameTurn && len(stored) <= buffer
	x.blueFlameTurn = buffer - x.blueFlameTurn
	if q := x.qps[card.Uint32(stored[4:])>>8]; q != nil {
		q.blueFlame(stored, inBuffer)
	}
}
