// Package text makes values fit for a terminal.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// harmless reports whether a terminal shows r rather than obeys it. The two
// joiners are part of ordinary words and emoji.
func harmless(r rune) bool { return unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d' }

// AppendEscaped appends data with invalid UTF-8 and control characters, other
// than tabs, written as Go escapes.
func AppendEscaped(out, data []byte) []byte {
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == '\t' || harmless(r) && (r != utf8.RuneError || size > 1) {
			out = append(out, data[:size]...)
		} else {
			quoted := strconv.QuoteToASCII(string(data[:size]))
			out = append(out, quoted[1:len(quoted)-1]...)
		}
		data = data[size:]
	}
	return out
}

// Escape is [AppendEscaped] for a string.
func Escape(s string) string { return string(AppendEscaped(nil, []byte(s))) }

// AppendEscapedJSON appends a JSON document, escaping the control characters that
// JSON allows in strings. The document's meaning stays the same.
func AppendEscapedJSON(out, document []byte) []byte {
	for _, r := range string(document) {
		if r < ' ' || harmless(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

var (
	urlPassword   = regexp.MustCompile(`(://[^:/\s]*):\S*@`)
	namedPassword = regexp.MustCompile(`(?i)(password=)[^&\s"]+`)
)

// Redact hides the passwords of any URLs in s.
func Redact(s string) string {
	return namedPassword.ReplaceAllString(urlPassword.ReplaceAllString(s, "$1:***@"), "$1***")
}
