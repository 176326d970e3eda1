package resume

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	twoFaults  = budget{qpFaults: 2, switches: 1}
	lostLink   = budget{qpFaults: 1, switches: 1, linkLosses: 1}
	anExit     = budget{qpFaults: 1, switches: 1, exits: 1}
	everything = budget{qpFaults: 2, switches: 1, linkLosses: 1, exits: 1}
)

var scenarios = []scenario{
	{scripts: [2]string{"a", "b"}, budget: budget{qpFaults: 3, switches: 2}},
	{scripts: [2]string{"ABc", ""}, budget: twoFaults},
	{scripts: [2]string{"", "AbC"}, budget: twoFaults},
	{scripts: [2]string{"Abc", ""}, budget: budget{qpFaults: 1, exits: 1}, spills: true},
	{scripts: [2]string{"", "ab"}, budget: lostLink, spills: true},
	{scripts: [2]string{"a", "b"}, budget: anExit},
	{scripts: [2]string{"Ab", "c"}, budget: twoFaults},
}

var fullScenarios = []scenario{
	{scripts: [2]string{"aB", "Cd"}, budget: budget{qpFaults: 3, switches: 2}},
	{scripts: [2]string{"a", "b"}, budget: everything, spills: true},
	{scripts: [2]string{"Ab", ""}, budget: everything, spills: true},
	{scripts: [2]string{"", "aBc"}, budget: anExit, spills: true},
}

func TestEveryInterleavingOfAHandover(t *testing.T) {
	all, taken := scenarios, map[string]bool{}
	if os.Getenv("RCONN_FULL") == "1" {
		all = slices.Concat(all, fullScenarios)
	}
	for _, sc := range all {
		s, err := explore(sc)
		require.NoError(t, err, "%+v", sc)
		t.Logf("%d states in %+v", len(s.visits), sc)
		maps.Copy(taken, s.taken)
	}
	for _, step := range steps {
		assert.True(t, taken[step.name], "no end ever %s", step.name)
	}
}

func TestPlantedFaultsAreFound(t *testing.T) {
	oneMove := budget{qpFaults: 1, switches: 1}
	for want, sc := range map[string]scenario{
		"1 bytes before":               {plant: resumeEarly, scripts: [2]string{"a", ""}, budget: oneMove},
		"only 0 bytes were sent":       {plant: resumeLate, scripts: [2]string{"a", ""}, budget: oneMove},
		"b is repeated":                {plant: spillLate, scripts: [2]string{"bc", ""}, budget: oneMove, spills: true},
		"before what it had confirmed": {plant: countPlacedFrames, scripts: [2]string{"A", ""}, budget: oneMove},
		"a late packet":                {plant: offsetBeforeQPEnds, scripts: [2]string{"ABc", ""}, budget: oneMove},
		"Close has returned nil":       {plant: confirmBeforeSwitch, scripts: [2]string{"a", ""}, budget: anExit},
		"d has come":                   {plant: keyBeforeSwitch, scripts: [2]string{"", "ABd"}, budget: oneMove},
		"e has come":                   {plant: placeBeforeTaken, scripts: [2]string{"ABe", ""}, budget: oneMove},
	} {
		_, err := explore(sc)
		assert.ErrorContains(t, err, want, "%+v", sc)
	}
}

// A search visits each state once, the nearest first, so that a fault's trail is short.
type search struct {
	scenario
	seen   map[state]struct{}
	visits []visit
	taken  map[string]bool // the steps
}

type visit struct {
	state
	from       int32
	side, step uint8
}

func (s *search) turnOf(side int, from *state) *turn {
	t := &turn{scenario: &s.scenario, state: *from, side: side}
	t.me, t.peer = &t.ends[side], &t.ends[1-side]
	return t
}

func explore(sc scenario) (*search, error) {
	s := &search{scenario: sc, seen: map[state]struct{}{}, visits: []visit{{state: state{left: sc.budget}}}, taken: map[string]bool{}}
	for i := 0; i < len(s.visits); i++ {
		from, busy := s.visits[i].state, false
		turns := [2]*turn{s.turnOf(dialler, &from), s.turnOf(listener, &from)}
		for side, t := range turns {
			for number, step := range steps {
				if t.me.fate != running || !step.can(t) {
					continue
				}
				step.do(t)
				next := visit{t.state, int32(i), uint8(side), uint8(number)}
				if t.fault != nil {
					return s, fmt.Errorf("%w, after:\n%s", t.fault, s.trail(next))
				}
				if _, seen := s.seen[t.state]; !seen {
					s.seen[t.state], s.visits, s.taken[step.name] = struct{}{}, append(s.visits, next), true
				}
				t.state, busy = from, busy || !step.optional
			}
		}
		for _, t := range turns {
			if !busy {
				t.atRest()
			}
			if t.fault != nil {
				return s, fmt.Errorf("%w, after:\n%s", t.fault, s.trail(s.visits[i]))
			}
		}
	}
	return s, nil
}

func (s *search) trail(last visit) string {
	var lines []string
	for v := last; v != s.visits[0]; v = s.visits[v.from] {
		lines = append(lines, [...]string{"the dialler ", "the listener "}[v.side]+steps[v.step].name)
	}
	slices.Reverse(lines)
	return strings.Join(lines, "\n")
}
