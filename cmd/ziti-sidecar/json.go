package main

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ziti-sidecar/ziti-sidecar/internal/doctor"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// writeJSON escapes every character that a terminal could act on, which is more than JSON requires.
func writeJSON[T status.Report | doctor.Report | serviceList](w io.Writer, report T) error {
	encoded, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	var text []byte
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsPrint(r) {
			text = utf8.AppendRune(text, r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(text, '\n'))
	return err
}
