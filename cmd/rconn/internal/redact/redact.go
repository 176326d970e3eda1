// Package redact takes out of a text what would identify a host, a network or a person.
// It would rather take too much: a version such as 8.59.1.0 passes for an address.
package redact

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Redactor knows the private words that no pattern can find.
type Redactor struct {
	// Hosts and Users are names, and Directories are absolute paths.
	Hosts, Users, Directories []string
	// Labels tell some addresses apart, as in <A>.
	Labels map[netip.Addr]string
}

// commonNames identify nobody.
var commonNames = []string{"", "localhost", "localdomain", "(none)", "root", "/"}

var (
	// ownMark matches what stands for a private word, so that a second pass leaves it alone.
	ownMark = regexp.MustCompile(`<(?:[A-Z]|host|user|dir|address|hex|bytes)>`)
	// wordStart matches what a word can follow, which in a quoted string includes an escape.
	wordStart = regexp.MustCompile(`(?:^|[^\pL\pN]|\\(?:[a-z]|x[0-9a-f]{2}|u[0-9a-f]{4}))$`)

	// sourcePath is where the program was built, in a stack trace.
	sourcePath = regexp.MustCompile(`(^|\s)/\S*/([^/\s]+\.(?:go|s):\d)`)
	homePath   = regexp.MustCompile(`/(?:home|Users)/[^/\s]+`)
	ipv4       = regexp.MustCompile(`(?i)(?:::ffff:)?\d+(?:\.\d+){3,}`)
	// colonGroups are IPv6 addresses, GIDs, GUIDs and MACs, but also times of day.
	colonGroups = regexp.MustCompile(`(?i)(?:[0-9a-f]*:){2,}[0-9a-f]*`)
	dashedMAC   = regexp.MustCompile(`(?i)(?:[0-9a-f]{2}-){5,}[0-9a-f]{2}`)
	lid         = regexp.MustCompile(`(?i)\b([sd]?lid(?:[:=] ?| ))(?:0x[0-9a-f]+|\d+)`)
	// byteList is an address as a failed test prints it: with %#v, with %v, or in a hex dump.
	byteList = regexp.MustCompile(`(?:0x[0-9a-f]{1,2}, ){3,}0x[0-9a-f]{1,2}|\[(?:\d{1,3} ){3,}\d{1,3}\]|\b[0-9a-f]{8}  [0-9a-f]{2} .*`)
	// longHex is an address in a register, a GUID, or the MAC in a name such as enx0002c9123456.
	longHex = regexp.MustCompile(`(?i)0x[0-9a-f]{7,}|[0-9a-f]{12,}`)
)

// Text replaces names and addresses. Ports stay.
func (r Redactor) Text(text string) string {
	text = sourcePath.ReplaceAllString(text, "$1<dir>/$2")
	for _, host := range r.Hosts {
		if ipv4.MatchString(host) { // without its address, Names would not find it
			text = replaceWord(text, host, "<host>")
		}
	}
	text = ipv4.ReplaceAllStringFunc(text, r.address)
	text = colonGroups.ReplaceAllStringFunc(text, r.groups)
	text = r.Names(text)
	text = dashedMAC.ReplaceAllString(text, "<address>")
	text = lid.ReplaceAllString(text, "$1<address>")
	text = byteList.ReplaceAllString(text, "<bytes>")
	return longHex.ReplaceAllString(text, "<hex>")
}

func (r Redactor) address(text string) string {
	ip, _ := netip.ParseAddr(text) // what only looks like one goes too
	switch ip = ip.Unmap(); {
	case r.Labels[ip] != "":
		return "<" + r.Labels[ip] + ">"
	case ip.IsLoopback(), ip.IsUnspecified():
		return text
	}
	return "<address>"
}

func (r Redactor) groups(text string) string {
	core := strings.Trim(text, ":")
	if core == "" || strings.Count(core, ":") < 3 && !strings.Contains(text, "::") {
		return text
	}
	before, after, _ := strings.Cut(text, core)
	if len(before) > 1 || len(after) > 1 { // these colons are no punctuation
		return r.address(text)
	}
	return before + r.address(core) + after
}

// Names replaces only names and directories. It is for versions, and others that hold no address.
func (r Redactor) Names(text string) string {
	marks := map[string]string{}
	for _, user := range r.Users {
		marks[user] = "<user>"
	}
	for _, host := range r.Hosts {
		first, domain, _ := strings.Cut(host, ".")
		marks[host], marks[first], marks[domain] = "<host>", "<host>", "<host>"
	}
	for _, dir := range r.Directories {
		marks[dir] = "<dir>"
	}
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }
	text = homePath.ReplaceAllString(text, "<dir>")
	for _, name := range slices.SortedFunc(maps.Keys(marks), longestFirst) {
		if !slices.Contains(commonNames, name) {
			text = replaceWord(text, name, marks[name])
		}
	}
	return text
}

// replaceWord takes any letter case, and a host's name with whatever domain follows.
func replaceWord(text, word, mark string) string {
	pattern := ownMark.String() + "|(?i:" + regexp.QuoteMeta(strings.ToValidUTF8(word, "\uFFFD")) + ")"
	if mark == "<host>" {
		pattern += `(?:\.[\w-]+)*`
	}
	var clean strings.Builder
	done := 0
	for _, match := range regexp.MustCompile(pattern).FindAllStringIndex(text, -1) {
		before := text[max(0, match[0]-len(`\u0000`)):match[0]]
		after, _ := utf8.DecodeRuneInString(text[match[1]:])
		if text[match[0]] != '<' && wordStart.MatchString(before) && !unicode.IsLetter(after) && !unicode.IsDigit(after) {
			clean.WriteString(text[done:match[0]] + mark)
			done = match[1]
		}
	}
	return clean.String() + text[done:]
}
