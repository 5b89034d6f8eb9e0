// Package textfile reads files and values as people save them: in any common encoding, quoted or padded.
package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
)

const byteOrderMark = "\uFEFF"

// normalize decodes UTF-8 or UTF-16, drops byte order marks at the start, and ends every line with "\n".
func normalize(data []byte) string {
	text := strings.TrimLeft(decode(data), byteOrderMark)
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}

// Value decodes text as Read does, and removes the spaces and the one pair of quotes that env files, YAML and pasting
// leave around a value.
func Value(text string) string {
	text = strings.TrimFunc(normalize([]byte(text)), IsBlank)
	for _, pair := range [...][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		inner, opened := strings.CutPrefix(text, pair[0])
		inner, closed := strings.CutSuffix(inner, pair[1])
		if opened && closed {
			return strings.TrimFunc(inner, IsBlank)
		}
	}
	return text
}

// IsBlank reports whether r is a space, or one of the invisible characters that come along with pasted text.
func IsBlank(r rune) bool {
	return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B'
}

// decode knows UTF-16 by its mark, or by the zero half of its first two characters, since all our formats start in ASCII.
func decode(data []byte) string {
	unmarked := len(data) >= 4 && len(data)%2 == 0
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}), unmarked && data[0] != 0 && data[1] == 0 && data[3] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}), unmarked && data[1] != 0 && data[0] == 0 && data[2] == 0:
		order = binary.BigEndian
	default:
		return string(data)
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
