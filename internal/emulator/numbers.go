package emulator

// SetNextQPNumber has the first device's next queue pair take a number that is free, as a
// card may do with that of one just destroyed.
func (h *Host) SetNextQPNumber(number uint32) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.devices[0].qps.next = number
}
