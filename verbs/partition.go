package verbs

import "fmt"

// A PKey is a port's membership of a partition. InfiniBand carries a packet only
// between members of the same partition, of whom one at least is a full member.
type PKey uint16

const fullMember PKey = 1 << 15

// Full says that the membership is full, rather than limited.
func (k PKey) Full() bool { return k&fullMember != 0 && k != fullMember }

func (k PKey) String() string { return fmt.Sprintf("%#04x", uint16(k)) }

// PKeys returns a port's table of partitions, which InitAttr.PKeyIndex indexes.
// An unused entry is 0. The subnet manager writes it; on RoCE it starts with 0xffff.
func (d *Device) PKeys(port Port) (keys []PKey, err error) {
	err = d.eachPKey(port, func(key PKey) bool {
		keys = append(keys, key)
		return true
	})
	return keys, err
}

// eachPKey stops when more returns false. On some adapters each entry costs a
// command to the firmware.
func (d *Device) eachPKey(port Port, more func(PKey) bool) error {
	return d.users.during(func() error {
		state, err := d.queryPort(port)
		if err != nil {
			return err
		}
		for index := range int(state.PkeyTblLen) {
			entry, err := d.context().QueryPKey(uint8(port), index)
			if err != nil {
				return err
			}
			key := PKey(entry)
			if key == fullMember {
				key = 0 // there is no partition 0
			}
			if !more(key) {
				break
			}
		}
		return nil
	})
}

// fullMembership returns the index of a partition in which a port can reach itself.
// To find that it has none takes the whole table, so that is remembered until the
// subnet manager changes it.
func (d *Device) fullMembership(port Port) (index uint16, err error) {
	limitedIn, version := &d.ports[port-1].limitedIn, d.events.partitionVersion.Load()
	found := false
	if limitedIn.Load() != version {
		err = d.eachPKey(port, func(key PKey) bool {
			if found = key.Full(); !found {
				index++
			}
			return !found
		})
	}
	if err != nil || found {
		return index, err
	}
	limitedIn.Store(version)
	return 0, fmt.Errorf("%w: port %d is a full member of no partition, and so cannot reach itself", ErrNoPort, port)
}
