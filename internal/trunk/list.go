package trunk

// A list is a queue of streams that allocates nothing. A stream can be in one list of
// each kind, once.
type list struct {
	kind        listKind
	first, last *Stream
}

type listKind uint8

const (
	owingList listKind = iota
	endingList
	sendingList
	drainingList
	queuedList
	listKinds
)

type links struct{ previous, next *Stream }

func (l *list) has(s *Stream) bool { return l.first == s || s.links[l.kind].previous != nil }

// add leaves a stream that is in the list where it is.
func (l *list) add(s *Stream) {
	if l.has(s) {
		return
	}
	if s.links[l.kind].previous = l.last; l.last == nil {
		l.first = s
	} else {
		l.last.links[l.kind].next = s
	}
	l.last = s
}

// remove reports whether the stream was in the list.
func (l *list) remove(s *Stream) bool {
	if !l.has(s) {
		return false
	}
	own := s.links[l.kind]
	if own.previous == nil {
		l.first = own.next
	} else {
		own.previous.links[l.kind].next = own.next
	}
	if own.next == nil {
		l.last = own.previous
	} else {
		own.next.links[l.kind].previous = own.previous
	}
	s.links[l.kind] = links{}
	return true
}
