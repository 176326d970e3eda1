// Package printable keeps other people's text from acting on a terminal.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Text spells out, as Go would, whatever is not a printable character.
func Text(text string) string {
	var safe strings.Builder
	for text != "" {
		r, width := utf8.DecodeRuneInString(text)
		character := text[:width]
		if !strconv.IsPrint(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		safe.WriteString(character)
		text = text[width:]
	}
	return safe.String()
}

// JSON covers what JSON allows and terminals obey: DEL, the C1 controls and
// the marks that turn text around.
func JSON(object []byte) string {
	var safe strings.Builder
	for _, r := range string(object) {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}
