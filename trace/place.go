package trace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// A place names a value by the way to it from an argument of a probe, as a C
// expression does. Pointers on the way are followed.
type place struct {
	argument int
	moves    []move
}

// A move is a cast of a pointer if module is set, a dereference if name is empty,
// and else the choice of a member.
type move struct{ module, name string }

func argument(index int) place { return place{argument: index} }

func (p place) then(m move) place {
	return place{p.argument, append(slices.Clip(p.moves), m)}
}

// as says which struct, known to which module, the pointer at a place points to.
func (p place) as(module, name string) place { return p.then(move{module, name}) }

// target is what the pointer at a place points to.
func (p place) target() place { return p.then(move{}) }

func (p place) dot(members string) place {
	for name := range strings.SplitSeq(members, ".") {
		p = p.then(move{name: name})
	}
	return p
}

// A route is a place on one kernel. Each offset is added to a pointer, the first
// to the argument, and gives the address of the next pointer or, at last, of the
// value. With no offsets, the value is the argument itself.
type route struct {
	argument int
	offsets  []int32
	size     int32
}

// A structFinder returns the running kernel's definition of a struct.
type structFinder func(module, name string) (*btf.Struct, error)

func (p place) resolve(find structFinder) (route, error) {
	r := route{argument: p.argument}
	var current btf.Type = &btf.Pointer{Target: new(btf.Void)}
	for _, m := range p.moves {
		if m.module != "" {
			target, err := find(m.module, m.name)
			if err != nil {
				return route{}, err
			}
			current = &btf.Pointer{Target: target}
			continue
		}
		if pointer, ok := btf.As[*btf.Pointer](current); ok {
			r.offsets, current = append(r.offsets, 0), pointer.Target
		}
		if m.name == "" {
			continue
		}
		member, ok := memberOf(current, m.name)
		if !ok || member.BitfieldSize != 0 {
			return route{}, fmt.Errorf("this kernel's %s has no plain member %s", btf.UnderlyingType(current).TypeName(), m.name)
		}
		r.offsets[len(r.offsets)-1] += int32(member.Offset.Bytes())
		current = member.Type
	}
	size, err := btf.Sizeof(current)
	if err == nil && size == 0 {
		err = errors.New("a member has no size")
	}
	r.size = int32(size)
	return r, err
}

// memberOf looks into anonymous structs and unions too.
func memberOf(composite btf.Type, name string) (btf.Member, bool) {
	var members []btf.Member
	switch composite := btf.UnderlyingType(composite).(type) {
	case *btf.Struct:
		members = composite.Members
	case *btf.Union:
		members = composite.Members
	}
	for _, member := range members {
		if member.Name == name {
			return member, true
		}
		if member.Name != "" {
			continue
		}
		if inner, ok := memberOf(member.Type, name); ok {
			inner.Offset += member.Offset
			return inner, true
		}
	}
	return btf.Member{}, false
}
