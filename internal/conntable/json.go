package conntable

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/rdmaconn/rdmaconn/internal/printable"
)

// The limits of ReadJSON.
const (
	maxRows    = 1_000_000
	maxSize    = 512 << 20
	maxRowSize = 64 << 10
)

// WriteJSON writes an array, with a row on each line.
func WriteJSON(to io.Writer, rows []Row) error {
	out := bufio.NewWriter(to)
	fmt.Fprintf(out, "[")
	for i, row := range rows {
		object, err := json.Marshal(row)
		if err != nil {
			return err
		}
		if i > 0 {
			fmt.Fprintf(out, ",")
		}
		if _, err := out.WriteString("\n" + printable.JSON(object)); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "\n]")
	return out.Flush()
}

// ErrNoList says that what was read is something else.
var ErrNoList = errors.New("the answer is no list of connections")

// ReadJSON reads what WriteJSON has written, in this release or a later one.
func ReadJSON(from io.Reader) ([]Row, error) { return readJSON(from, maxRows, maxSize) }

func readJSON(from io.Reader, maxRows int, maxSize int64) (rows []Row, _ error) {
	limited := &io.LimitedReader{R: from, N: maxRowSize}
	decoder := json.NewDecoder(limited)
	explain := func(err error) error {
		_, badSyntax := errors.AsType[*json.SyntaxError](err)
		_, badType := errors.AsType[*json.UnmarshalTypeError](err)
		switch {
		case err == nil, badSyntax, badType:
			return ErrNoList
		case limited.N == 0:
			return fmt.Errorf("a connection in the answer takes more than %d KiB", maxRowSize>>10)
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("the answer is cut short")
		}
		return err
	}
	if first, err := decoder.Token(); first != json.Delim('[') {
		return nil, explain(err)
	}
	for ; decoder.More(); limited.N = maxRowSize {
		if len(rows) == maxRows || decoder.InputOffset() > maxSize {
			return nil, fmt.Errorf("the answer has more than %d connections or %d MiB", maxRows, maxSize>>20)
		}
		var row Row
		if err := decoder.Decode(&row); err != nil || row.Transport == "" {
			return nil, explain(err)
		}
		rows = append(rows, row)
	}
	if last, err := decoder.Token(); last != json.Delim(']') {
		return nil, explain(err)
	}
	return rows, nil
}
