package conntable

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/printable"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// maxWidth has room for any address. A longer cell does not widen the other rows.
const maxWidth = 64

// The first five are those of ss, without its Send-Q: a trunk holds no written bytes.
var header = []string{
	"Netid", "State", "Recv-Q", "Local Address:Port", "Peer Address:Port",
	"Device", "Backend", "Trunk", "Sent", "Received", "Stalled", "Moves", "Fallback",
}

// WriteText writes a table, and beneath it what each fallback cause means. Nothing in it acts on a terminal.
func WriteText(to io.Writer, rows []Row) error {
	// Two passes, since package tabwriter would hold all the cells.
	widths := make([]int, len(header))
	widen := func(cells []string) {
		for i, cell := range cells {
			widths[i] = max(widths[i], min(utf8.RuneCountInString(cell), maxWidth))
		}
	}
	widen(header)
	for _, row := range rows {
		widen(row.cells())
	}

	out := bufio.NewWriter(to) // Flush returns its first error
	write := func(cells []string) {
		last := len(cells) - 1
		for i, cell := range cells[:last] {
			fmt.Fprintf(out, "%-*s ", widths[i], cell)
		}
		fmt.Fprintln(out, cells[last])
	}
	write(header)
	for _, row := range rows {
		write(row.cells())
	}
	writeCauses(out, rows)
	return out.Flush()
}

// cells has none that is empty, so that awk can count them.
func (r Row) cells() []string {
	state, trunk, cause := strings.ToUpper(string(r.State)), "", ""
	if r.State == rconn.Established {
		state = "ESTAB"
	}
	if r.Trunk != 0 {
		trunk = decimal(r.Trunk)
	}
	if r.Fallback != nil {
		cause = string(r.Fallback.Cause)
	}
	cells := []string{
		string(r.Transport), state, strconv.Itoa(r.Unread), r.Local.String(), r.Remote.String(), r.Device, r.Backend, trunk,
		decimal(r.BytesSent), decimal(r.BytesReceived), r.CreditStall.Round(time.Millisecond).String(), decimal(r.Moves), cause,
	}
	for i, cell := range cells {
		cells[i] = cmp.Or(printable.Text(cell), "-")
	}
	return cells
}

func decimal(n uint64) string { return strconv.FormatUint(n, 10) }

// writeCauses gives the details of one connection for each.
func writeCauses(out io.Writer, rows []Row) {
	samples, counts := map[fallback.Cause]*Reason{}, map[fallback.Cause]int{}
	for _, row := range rows {
		if why := row.Fallback; why != nil {
			samples[why.Cause] = why
			counts[why.Cause]++
		}
	}
	if len(samples) > 0 {
		fmt.Fprintln(out)
	}
	for _, cause := range slices.Sorted(maps.Keys(samples)) {
		fmt.Fprintln(out, printable.Text(fmt.Sprintf("%s (%d): %s; %s", cause, counts[cause], samples[cause].Text, samples[cause].Advice)))
	}
}
