package rsocket

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A model is one direction of a connection: a Sender, a Receiver, and the
// messages on their way between them. Each byte holds its position, modulo a prime.
type model struct {
	t        *testing.T
	random   *rand.Rand
	sender   Sender
	receiver Receiver

	windows        []Window // indexed by key
	table, scratch []byte
	data           []dataInFlight
	updates        []Update

	messages, written, read int
}

type dataInFlight struct {
	place Buffer
	start int
}

func byteAt(position int) byte { return byte(position % 251) }

func newModel(t *testing.T, seed uint64) *model {
	m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), table: make([]byte, TableSize), scratch: make([]byte, TableSize)}
	m.receiver = NewReceiver(m.newWindow(), 1+uint16(m.random.IntN(60)))
	m.receiver.Meet(Hello{Table: Buffer{Length: TableEntries}})
	hello, err := ParseHello(m.receiver.Hello(Buffer{}, Extension{Version: uint8(seed % 2)}).Marshal())
	require.NoError(t, err)
	m.sender = NewSender(hello)
	return m
}

func (m *model) newWindow() Window {
	window := Window{Bytes: make([]byte, 2+2*m.random.IntN(100)), Address: m.random.Uint64() >> 1, Key: uint32(len(m.windows))}
	m.windows = append(m.windows, window)
	return window
}

// The steps report whether they had anything to do.

func (m *model) send() bool {
	room := m.sender.Room()
	if room > 0 {
		length := 1 + m.random.IntN(min(room, 1<<m.random.IntN(7)))
		m.data = append(m.data, dataInFlight{m.sender.Take(length), m.written})
		m.written += length
		m.messages++
	}
	return room > 0
}

func (m *model) deliverData() bool {
	if len(m.data) == 0 {
		return false
	}
	message, window := m.data[0], m.windows[m.data[0].place.Key]
	m.data = m.data[1:]
	length := int(message.place.Length)
	if length == 0 {
		require.NoError(m.t, m.receiver.Returned(m.check))
		return true
	}
	require.True(m.t, m.receiver.Uses(window.Key), "a window could be freed while the peer writes it")
	for i := range length {
		window.Bytes[int(message.place.Address-window.Address)+i] = byteAt(message.start + i)
	}
	if _, err := m.receiver.Arrive(Data(length), length); err != nil {
		m.t.Fatal(err)
	}
	return true
}

func (m *model) consume() bool {
	oldest := m.receiver.Oldest()
	if len(oldest) == 0 {
		return false
	}
	oldest = oldest[:1+m.random.IntN(len(oldest))]
	m.check(oldest)
	m.receiver.Consume(len(oldest))
	return true
}

func (m *model) check(bytes []byte) {
	for _, got := range bytes {
		if got != byteAt(m.read) {
			m.t.Fatalf("byte %d was overwritten or misplaced", m.read)
		}
		m.read++
	}
}

func (m *model) update() bool {
	due := m.receiver.UpdateDue()
	if due {
		m.updates = append(m.updates, m.receiver.Update(m.scratch))
	}
	return due
}

// reply sends data the other way, of which only the credits are modelled.
func (m *model) reply() {
	if message := m.receiver.Announce(1); message.Op() == OpDataGrant {
		m.updates = append(m.updates, Update{Message: message})
	}
}

// deliverUpdate reads the scratch memory only now, as a slow device would.
func (m *model) deliverUpdate() bool {
	if len(m.updates) == 0 {
		return false
	}
	update := m.updates[0]
	m.updates = m.updates[1:]
	var err error
	switch update.Message.Op() {
	case OpGrant:
		length := copy(m.table[update.Entry.Address:], m.scratch[update.Offset:][:update.Entry.Length])
		err = m.sender.Grant(update.Message, length, m.table)
	case OpDataGrant:
		_, credits := update.Message.Split()
		err = m.sender.AddCredits(credits)
	default:
		err = m.sender.Recall()
		m.data = append(m.data, dataInFlight{}) // the Returned
	}
	if err != nil {
		m.t.Fatal(err)
	}
	return true
}

func (m *model) controlInFlight() (count int) {
	for _, update := range m.updates {
		if update.Message.Op() != OpDataGrant {
			count++
		}
	}
	return count
}

// In any order of events: no byte is lost or overwritten, neither end finds fault
// with the other, something can always happen, and few updates are on their way.
func TestAnyScheduleDeliversEveryByte(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m, messages := newModel(t, seed), 1000
			if seed < 4 {
				messages += 1 << 16 // past the wrap of the sequence
			}
			steps := []func() bool{m.send, m.deliverData, m.consume, m.update, m.deliverUpdate}
			for m.messages < messages {
				first, tried := m.random.IntN(len(steps)), 0
				for ; !steps[(first+tried)%len(steps)](); tried++ {
					if tried == len(steps) {
						t.Fatalf("stalled after %d messages", m.messages)
					}
				}
				if count := m.controlInFlight(); count > ControlMargin-3 { // less a return, the shutdown and the disconnect
					t.Fatalf("%d updates are on their way", count)
				}
				switch chance := m.random.IntN(1000); {
				case chance == 0:
					m.receiver.MoveTo(m.newWindow())
				case chance < 4 && seed%2 == 1:
					m.receiver.Recall()
				case chance < 50 && seed%4 == 1:
					m.reply()
				}
			}
			for m.deliverData() || m.consume() {
				continue
			}
			require.Equal(t, m.written, m.read)
		})
	}
}

// FuzzPeer plays a peer's private data and messages. Each is refused as a
// violation, or leaves us within what was published in both directions.
func FuzzPeer(f *testing.F) {
	word := func(message Message, length byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(message)), length)
	}
	f.Add(validHello().Marshal(), append(word(Data(20), 20), word(Data(13), 13)...))
	f.Add(validHello().Marshal(), append(word(grant(0x180), DescriptorSize), "a sixteen-byte descriptor, and more"...))
	f.Add([]byte("GET / HTTP/1.1"), []byte{})

	f.Fuzz(func(t *testing.T, privateData, script []byte) {
		hello, err := ParseHello(privateData)
		if err != nil {
			require.ErrorIs(t, err, syscall.EPROTO)
			return
		}
		const windowSize = 64
		sender, receiver := NewSender(hello), NewReceiver(Window{Bytes: make([]byte, windowSize)}, 4)
		receiver.Meet(hello)
		table, scratch := make([]byte, TableSize), make([]byte, TableSize)

		for ; len(script) >= 5 && err == nil; script = script[5:] {
			message, length := Message(binary.BigEndian.Uint32(script)), int(script[4])
			switch message.Op() {
			case OpData:
				_, err = receiver.Arrive(message, length)
			case OpGrant:
				copy(table[sender.nextEntry*DescriptorSize:], script[5:])
				err = sender.Grant(message, length, table)
			case OpDataGrant:
				_, credits := message.Split()
				err = sender.AddCredits(credits)
			case OpControl:
				if message == Recall {
					err = sender.Recall()
				} else {
					err = receiver.Returned(func([]byte) {})
				}
			case 2: // the other operations stand for what we do ourselves
				receiver.Recall()
			default:
				receiver.Consume(min(length, len(receiver.Oldest())))
			}
			require.LessOrEqual(t, receiver.Unread(), windowSize)
			require.LessOrEqual(t, uint16(sender.limit-sender.sent), hello.Credits)

			for receiver.UpdateDue() {
				if entry := receiver.Update(scratch).Entry; entry.Length > 0 {
					require.Less(t, entry.Address-hello.Table.Address, uint64(hello.Table.Length)*DescriptorSize)
				}
			}
			if room := sender.Room(); room > 0 {
				place := sender.Take(room)
				require.Greater(t, place.Address+uint64(place.Length), place.Address)
			}
		}
		if err != nil {
			require.ErrorIs(t, err, syscall.EPROTO)
		}
	})
}
